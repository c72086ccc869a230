//! Each API's requests as bytes, and its replies as events.

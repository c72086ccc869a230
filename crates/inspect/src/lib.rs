//! What a server is, and what it says of itself.

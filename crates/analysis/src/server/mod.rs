//! What the server says of its own work, set beside what the client saw.

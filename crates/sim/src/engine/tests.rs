//! The engine against arithmetic and queueing theory, on a fake clock.

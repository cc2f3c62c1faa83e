//! Reads HTTP replies.

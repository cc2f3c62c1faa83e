//! Retries and adaptive throttling.

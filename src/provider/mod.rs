//! Providers as data: how each one counts, what its headers mean, and how it words its errors.

mod counting;

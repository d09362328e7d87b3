//! The processors and their pipelines, through the crate's public interface.
#![cfg(test)]

mod bench;
mod builtin;
mod composition;
mod config;
mod detection;
mod judges;
mod streaming;

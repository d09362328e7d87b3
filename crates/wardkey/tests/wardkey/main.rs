//! The built binary, from outside.
#![cfg(test)]

mod api;
mod auditing;
mod bundles;
mod command;
mod commands;
mod config;
mod console;
mod docs;
mod durability;
mod formats;
mod gateway;
mod harness;
mod isolation;
mod keys;
mod layout;
mod locking;
mod mcp;
mod presets;
mod sessions;
mod tiles;

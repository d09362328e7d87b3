//! The gate over a real ledger, with a clock that the tests move.
#![cfg(test)]

mod access;
mod audit;
mod budgets;
mod clock;
#[path = "../../../ledger/tests/database/mod.rs"]
mod database;
mod device;
mod dispatch;
mod end_users;
mod erasure;
mod forger;
mod forgery;
mod histories;
mod index;
mod joining;
mod labels;
mod life;
mod passkeys;
mod questions;
mod remembered;
mod repeats;
mod shop;
mod submissions;

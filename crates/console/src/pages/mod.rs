//! The pages. A form is posted as JSON, and answered with a piece of a page, or with nothing if the
//! page should load again.

mod action;
mod actions;
mod changed_tools;
mod company;
mod connect;
mod decisions;
mod entry;
mod halts;
mod inbox;
mod integrity;
mod keys;
mod overview;
mod pipelines;
mod policy;
mod policy_draft;
mod runs;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};

use crate::Console;

const MAX_FORM_BYTES: usize = 64 << 10;
/// The size limit of a form that holds a config file or a trial's texts, as JSON.
const MAX_TEXT_BYTES: usize = 8 << 20;

pub(crate) fn routes() -> Router<Arc<Console>> {
    let long = || DefaultBodyLimit::max(MAX_TEXT_BYTES);
    Router::new()
        .route("/sign-in", get(entry::sign_in_page).post(entry::sign_in))
        .route("/sign-in/challenge", post(entry::begin_sign_in))
        .route("/sign-in/company", get(company::begin))
        .route(company::CALLBACK, get(company::finish))
        .route(wardkey_mcp::CONNECT_PATH, get(connect::begin))
        .route(wardkey_mcp::CALLBACK_PATH, get(connect::finish))
        .route("/sign-out", post(entry::sign_out))
        .route("/join", get(entry::join_page).post(entry::join))
        .route("/join/invitation", post(entry::invitation))
        .route("/", get(inbox::held))
        .route("/pulse", get(crate::pulse::show))
        .route("/unsettled", get(inbox::unsettled))
        .route(
            "/tools",
            get(changed_tools::list).post(changed_tools::accept),
        )
        .route("/tools/{digest}/card", get(changed_tools::outcome))
        .route("/actions", get(actions::list))
        .route("/actions.zip", get(actions::bundle))
        .route("/actions.csv", get(actions::spreadsheet))
        .route("/erasures", post(actions::erase))
        .route("/actions/{id}", get(action::show))
        .route("/actions/{id}/card", get(inbox::card))
        .route("/actions/{id}/review", post(inbox::review))
        .route("/actions/{id}/reconcile", post(action::reconcile))
        .route("/actions/{id}/undo", post(action::undo))
        .route("/actions/{id}/evidence", get(action::download))
        .route("/decisions", get(decisions::list))
        .route("/decisions/{id}", get(decisions::show))
        .route("/decisions/{id}/card", get(decisions::card))
        .route("/decisions/{id}/review", post(decisions::review))
        .route("/decisions/{id}/evidence", get(decisions::download))
        .route("/runs", get(runs::list))
        .route("/runs/{id}", get(runs::show))
        .route(
            "/pipelines",
            get(pipelines::show)
                .post(pipelines::run_trial)
                .layer(long()),
        )
        .route(
            "/policy",
            get(policy::show).post(policy_draft::replay).layer(long()),
        )
        .route(
            "/policy/activate",
            post(policy_draft::activate).layer(long()),
        )
        .route("/overview", get(overview::show))
        .route("/halts", post(halts::switch))
        .route("/integrity", post(integrity::check))
        .route("/keys", get(keys::list).post(keys::create))
        .route("/keys/{id}/revoke", post(keys::revoke))
        .route("/invitations/{id}/end", post(keys::end_invitation))
        .route("/account", get(keys::account))
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
}

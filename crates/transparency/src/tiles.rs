//! Serves a log as C2SP `tlog-tiles`. An entry is an event's chain hash, so the log reveals only
//! how many events there are.

use std::ops::Range;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::Semaphore;
use wardkey_evidence::Hash;
use wardkey_evidence::merkle::Node;
use wardkey_gate::{Cosigned, GateError};
use wardkey_ledger::{Snapshot, Workspace};

use crate::Log;
use crate::protocol::decimal;

const HEIGHT: u32 = 8;
const WIDTH: u64 = 1 << HEIGHT;
/// Anybody may request tiles, so those requests get only a few of the ledger's readers.
const MAX_RUNNING: usize = 2;
const MAX_WAITING: usize = 256;

struct Publisher {
    log: Arc<Log>,
    waiting: Semaphore,
    running: Semaphore,
}

/// The routes under `/log/WORKSPACE/`.
pub fn router(log: Arc<Log>) -> Router {
    let publisher = Publisher {
        log,
        waiting: Semaphore::new(MAX_WAITING),
        running: Semaphore::new(MAX_RUNNING),
    };
    Router::new()
        .route("/log/{workspace}/{*resource}", get(serve))
        .with_state(Arc::new(publisher))
}

async fn serve(
    State(publisher): State<Arc<Publisher>>,
    Path((name, resource)): Path<(String, String)>,
) -> Response {
    let Publisher {
        log,
        waiting,
        running,
    } = &*publisher;
    let setup = log.setup();
    let Some(workspace) = name
        .parse::<Workspace>()
        .ok()
        .filter(|workspace| setup.publish && setup.workspaces.contains(workspace))
    else {
        return refuse(
            StatusCode::NOT_FOUND,
            "this log is not published; see `[log]` in the server's config file",
        );
    };
    let Ok(_waiting) = waiting.try_acquire() else {
        return refuse(
            StatusCode::SERVICE_UNAVAILABLE,
            "too many are reading the log; try again shortly",
        );
    };
    let _running = running.acquire().await;
    let is_witnessed = !setup.witnesses.is_empty();
    let read = log
        .ledger
        .read(&workspace, move |view| -> Result<_, GateError> {
            if resource == "checkpoint" {
                let (_, note) =
                    Cosigned::covering(view, if is_witnessed { 0 } else { view.size() })?;
                return Ok(Some((
                    "text/plain; charset=utf-8",
                    "no-cache",
                    note.into_bytes(),
                )));
            }
            let bytes = Tile::parse(&resource)
                .map(|tile| tile.read(view))
                .transpose()?
                .flatten();
            Ok(bytes.map(|bytes| {
                (
                    "application/octet-stream",
                    "public, max-age=604800, immutable",
                    bytes,
                )
            }))
        });
    match read.await {
        Ok(Some((kind, caching, body))) => (
            [
                (header::CONTENT_TYPE, kind),
                (header::CACHE_CONTROL, caching),
            ],
            body,
        )
            .into_response(),
        Ok(None) => refuse(StatusCode::NOT_FOUND, "the log has no such tile"),
        Err(error) => refuse(StatusCode::SERVICE_UNAVAILABLE, &error.for_caller()),
    }
}

fn refuse(status: StatusCode, why: &str) -> Response {
    (
        status,
        [(header::CACHE_CONTROL, "no-store")],
        format!("{why}\n"),
    )
        .into_response()
}

/// The tile that a request's path names.
struct Tile {
    /// The tile's level, or `None` for a bundle of entries.
    level: Option<u32>,
    /// The positions of the tile's hashes or entries, counted along their level.
    places: Range<u64>,
}

impl Tile {
    fn parse(path: &str) -> Option<Self> {
        let (level, rest) = path.strip_prefix("tile/")?.split_once('/')?;
        let level = if level == "entries" {
            None
        } else {
            Some(decimal(level)?.try_into().ok()?)
        };
        let (digits, width) = match rest.split_once(".p/") {
            Some((digits, width)) => (
                digits,
                decimal(width).filter(|width| (1..WIDTH).contains(width))?,
            ),
            None => (rest, WIDTH),
        };
        let index: u64 = digits
            .replace(['x', '/'], "")
            .parse()
            .ok()
            .filter(|index| index_path(*index) == digits)?;
        let first = index.checked_mul(WIDTH)?;
        Some(Self {
            level,
            places: first..first.checked_add(width)?,
        })
    }

    fn read(self, view: &Snapshot<'_>) -> Result<Option<Vec<u8>>, GateError> {
        let level = self.level.unwrap_or_default().saturating_mul(HEIGHT);
        if view.size().checked_shr(level).unwrap_or_default() < self.places.end {
            return Ok(None);
        }
        let Range { start, end } = self.places;
        Ok(Some(if self.level.is_some() {
            let nodes = Vec::from_iter((start..end).map(|place| Node {
                end: (place + 1) << level,
                level,
            }));
            view.nodes(&nodes)?
                .iter()
                .flat_map(|hash| *hash.as_bytes())
                .collect()
        } else {
            let entry = |hash: &Hash| [&32_u16.to_be_bytes()[..], hash.as_bytes()].concat();
            view.chain_hashes(start + 1..end + 1)?
                .iter()
                .flat_map(entry)
                .collect()
        }))
    }
}

/// Writes a tile's index as a path: groups of three digits, each but the last after an `x`. So
/// 1234067 is `x001/x234/067`.
fn index_path(index: u64) -> String {
    let mut path = format!("{:03}", index % 1_000);
    let mut rest = index / 1_000;
    while rest > 0 {
        path = format!("x{:03}/{path}", rest % 1_000);
        rest /= 1_000;
    }
    path
}

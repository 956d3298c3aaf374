//! The cases of `cargo bench`, with other libraries and servers among the contenders.

mod commitlog;
#[path = "../../harness/mod.rs"]
mod harness;
mod okaywal;
mod redis;
mod sdk;
mod sqlite;

use harness::Bound::{AtLeast, AtMost};
use harness::cases::stdio::burst_from;
use harness::sample::{P50, P99, RATE};
use harness::{Case, OURS, Result};

fn main() -> Result<()> {
    if harness::child::role().is_some_and(|(role, _)| role == sdk::ROLE) {
        return sdk::serve();
    }
    harness::run(harness::cases::all().into_iter().map(with_peers).collect())
}

fn with_peers(case: Case) -> Case {
    match case.name {
        "append" => case
            .with("commitlog", || commitlog::append(1))
            .with("commitlog, 64 at once", || commitlog::append(64))
            .with("SQLite", sqlite::append)
            .ratio(RATE, OURS, "commitlog", AtLeast(5.0))
            .ratio(RATE, OURS, "SQLite", AtLeast(50.0)),
        "streams" => case
            .with("Redis", redis::streams)
            .ratio(P99, OURS, "Redis", AtMost(1.0 / 3.0))
            .ratio(
                harness::cases::streams::CPU,
                OURS,
                "Redis",
                AtMost(1.0 / 3.0),
            ),
        "deliver-socket" => case
            .with_fixture("Redis", redis::Server::start, redis::deliver)
            .ratio(P50, OURS, "Redis", AtMost(0.5))
            .ratio(P99, OURS, "Redis", AtMost(0.5)),
        "replay" => case
            .with_fixture("commitlog", commitlog::filled, |dir| {
                commitlog::replay(dir, commitlog::READ_BYTES)
            })
            .with_fixture("commitlog, one by one", commitlog::filled, |dir| {
                commitlog::replay(dir, commitlog::ONE_RECORD)
            })
            .with_fixture("SQLite", sqlite::filled, sqlite::replay)
            .ratio(RATE, OURS, "commitlog", AtLeast(2.0))
            .ratio(RATE, "rejoin, one by one", "commitlog", AtLeast(1.3))
            .ratio(
                RATE,
                "rejoin, one by one",
                "commitlog, one by one",
                AtLeast(1.3),
            )
            .ratio(RATE, OURS, "SQLite", AtLeast(3.0)),
        "replay-socket" => case
            .with_fixture("Redis", redis::filled, redis::replay)
            .ratio(RATE, OURS, "Redis", AtLeast(2.0)),
        "burst" => case.with("ACP SDK", || burst_from(sdk::ROLE)).ratio(
            RATE,
            OURS,
            "ACP SDK",
            AtLeast(30.0),
        ),
        "strict" => case
            .with("okaywal", || okaywal::commit(1))
            .with("okaywal, 16 writers", || okaywal::commit(16))
            .ratio(RATE, OURS, "okaywal", AtLeast(0.8)),
        _ => case,
    }
}

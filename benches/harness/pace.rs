//! Sends at a fixed rate, whatever became of the sends before.

use std::time::{Duration, Instant};

use super::sample::{Latency, Sample};
use super::workload::Arrivals;
use super::{Result, ensure, join};

/// A sleep is not exact, so this much of each wait is spun.
const SPIN: Duration = Duration::from_micros(200);

#[derive(Clone, Copy)]
pub struct Send {
    pub due: Instant,
    began: Instant,
    ended: Instant,
}

/// Calls `send` with each number below `count`, and the time at which it was due.
pub fn run(
    per_second: u32,
    count: usize,
    mut send: impl FnMut(usize, Instant) -> Result<()>,
) -> Result<Vec<Send>> {
    let now = Instant::now();
    // Filled now, so that its page faults are not taken during the run.
    let mut sends = vec![
        Send {
            due: now,
            began: now,
            ended: now
        };
        count
    ];
    let (mut due, interval) = (
        Instant::now() + Duration::from_millis(10),
        Duration::from_secs(1) / per_second,
    );
    for (number, slot) in sends.iter_mut().enumerate() {
        let mut began = Instant::now();
        if due > began + SPIN {
            std::thread::sleep(due - began - SPIN);
        }
        while began < due {
            began = Instant::now();
        }
        send(number, due)?;
        *slot = Send {
            due,
            began,
            ended: Instant::now(),
        };
        due += interval;
    }
    Ok(sends)
}

/// How long each call of `send` takes.
pub fn service(
    per_second: u32,
    count: usize,
    mut send: impl FnMut(usize) -> Result<()>,
) -> Result<Sample> {
    let sends = run(per_second, count, |number, _| send(number))?;
    latency(&sends, sends.iter().map(|send| send.ended))
}

/// How long each record takes from `send` to another thread, whose `receive` waits for one and
/// checks it in.
pub fn delivery(
    count: usize,
    mut send: impl FnMut(usize) -> Result<()>,
    mut receive: impl FnMut(&mut Arrivals) -> Result<()> + std::marker::Send,
) -> Result<Sample> {
    std::thread::scope(|scope| {
        let receiver = scope.spawn(move || {
            let (mut arrivals, mut times) = (Arrivals::default(), vec![Instant::now(); count]);
            for time in &mut times {
                receive(&mut arrivals)?;
                *time = Instant::now();
            }
            arrivals.expect(count).map(|()| times)
        });
        let sends = run(1000, count, |number, _| send(number))?;
        let times = join(receiver)?;
        ensure(
            sends
                .iter()
                .zip(&times)
                .all(|(send, time)| send.began <= *time),
            "a record came before it was sent",
        )?;
        latency(&sends, times.into_iter())
    })
}

fn latency(sends: &[Send], ends: impl Iterator<Item = Instant>) -> Result<Sample> {
    let mut latency = Latency::new()?;
    sends
        .iter()
        .zip(ends)
        .try_for_each(|(send, end)| latency.record(end - send.began, end - send.due))?;
    Ok(latency.into())
}

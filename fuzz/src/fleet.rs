//! What comes out of Redis, which other versions and other programs may have written.

use std::task::Waker;

use paceline_core::Class;
use paceline_core::Member;
use paceline_core::fleet::{Claim, Ledger, Reply, Request, SYNC_EVERY};
use redis::Value;

use crate::admin::summary::Summary;
use crate::sources::fleet::{member_report, replies};
use crate::sources::harness::{BULK, Sim, reply};
use crate::{Target, texts};

pub const TARGETS: &[Target] = &[
    Target { name: "sync", check: sync, seeds: sync_seeds },
    Target {
        name: "script",
        check: script,
        seeds: || texts(["9 1 0 0 0 0 7 1 0 0 x 3 1 7 1 0 1 x"]),
    },
    Target { name: "report", check: report, seeds: || texts([REPORT]) },
];

const REPORT: &str = r#"1000 {"role":"client","lines":[{"name":"a","backing_off":true,"paced":true,
"breaker":"half_open","calls":18446744073709551615,"attempts":2,"retries":1,"gave_up":0,"queued":1,
"sleeping":1,"in_flight":1,"allowed_rate":1e308,"sends_per_second":1.5,"retries_per_second":-1,
"waiting":"server_wait","resumes_in_seconds":1e300}]}"#;

/// An edit is a byte that picks a number of the reply, and the eight bytes to put there.
const EDIT: usize = 9;
const EDITS_PER_SYNC: usize = 3;
const MOST_SYNCS: usize = 24;
/// The numbers that stand before a note's.
const NUMBERS: u8 = 10;

fn sync_seeds() -> Vec<Vec<u8>> {
    let values = [0, 1, 5_000, 1 << 53, u64::MAX, 1e14_f64.to_bits(), 1e-300_f64.to_bits()];
    let edits =
        |value: u64| (0..32).flat_map(move |at| [at].into_iter().chain(value.to_le_bytes()));
    values.map(|value| edits(value).collect()).into()
}

fn spoil(reply: &mut Reply, &[at, ref bytes @ ..]: &[u8; EDIT]) {
    for grant in &mut reply.grants {
        let (notice, [sent, refused, other]) = (&mut grant.notice, &mut grant.totals);
        let numbers: [_; NUMBERS as usize] = [
            &mut reply.now_ms,
            &mut reply.cursor,
            &mut grant.share,
            &mut grant.hungry,
            sent,
            refused,
            other,
            &mut notice.members,
            &mut notice.wait_ms,
            &mut notice.note.version,
        ];
        if let Some(number) = numbers.into_iter().nth(at.into()) {
            *number = u64::from_le_bytes(*bytes);
        } else if let Some(field) =
            notice.note.bytes.as_chunks_mut().0.get_mut(usize::from(at - NUMBERS))
        {
            *field = *bytes;
        }
        reply.notices.push(notice.clone());
    }
}

/// No reply makes a member panic, spin, leak or pass its own ceiling.
fn sync(input: &[u8]) {
    const RATE: usize = 20;
    let server = |sent: crate::sources::harness::Sent| {
        reply(if sent.index % 5 == 1 { Class::RateLimited } else { Class::Success })
    };
    let mut sim = Sim::new(&[BULK, ("rate", "20/s"), ("cost_rate", "1000/s")], server);
    let mut member = Member::join(&sim.shared.line, "api", 1, Waker::noop().clone(), &sim.moment());
    let mut ledger = Ledger::default();
    sim.job(4, 200);
    let edits = input.as_chunks().0.chunks(EDITS_PER_SYNC);
    // The first syncs are sound, so that there is a note to spoil.
    for edits in [&[][..]; 8].into_iter().chain(edits).take(MOST_SYNCS) {
        sim.run_for(SYNC_EVERY);
        let (line, now) = (&sim.shared.line, sim.moment());
        // The model stands in for Redis and is not under test, so it gets no spoiled cursor back.
        let request = Request { cursor: 0, ..member.request(line, &now) };
        let mut reply = ledger.sync(&request, sim.now().as_millis() as u64);
        edits.iter().for_each(|edit| spoil(&mut reply, edit));
        member.apply(line, &reply, &now);
        sim.snapshot();
    }
    assert!(sim.sends.len() <= 2 + RATE * sim.now().as_millis() as usize / 1_000);
    sim.shared.line.close(&sim.moment());
    sim.finish();
}

/// The script's flat answer gives one grant for each claim, or nothing.
fn script(input: &[u8]) {
    let values =
        input.split(|&byte| byte == b' ').map(|word| match str::from_utf8(word).map(str::parse) {
            Ok(Ok(number)) => Value::Int(number),
            _ if word.is_empty() => Value::Nil,
            _ => Value::BulkString(word.to_vec()),
        });
    let request = Request { claims: vec![Claim::default()], ..Request::default() };
    if let Some(replies) = replies(values.collect(), &[request]) {
        assert_eq!((replies.len(), replies[0].grants.len()), (1, 1));
    }
}

/// Any report can be added up, worded and served.
fn report(input: &[u8]) {
    let Some(report) = member_report(input, 1_000) else { return };
    let summary = Summary::of(&[report.clone(), report]);
    _ = (summary.warning(), summary.foremost(1));
    serde_json::to_string(&summary).unwrap();
}

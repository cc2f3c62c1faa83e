//! Random batches against a server that fails in every way.

use fastrand::Rng;

use super::*;

#[derive(Clone, Copy, Default)]
struct Seen {
    sends: u32,
    has_succeeded: bool,
    may_have_run: bool,
    must_not_return: bool,
}

fn any_verdict(rng: &mut Rng) -> Verdict {
    use Class::*;
    let mut verdict =
        Verdict::new(rng.choice([RateLimited, Overloaded, Transient, Permanent]).unwrap());
    verdict.may_have_run &= rng.bool();
    verdict.is_final = rng.u8(..10) == 0;
    verdict.wait = rng.bool().then(|| SECOND * rng.u32(..5));
    verdict
}

#[tokio::test(start_paused = true)]
async fn no_item_is_lost_misplaced_or_wrongly_resent() {
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let line = Line::builder().seed(seed).attempt_timeout(SECOND).build().unwrap();
        let (count, size, is_repeatable) = (rng.usize(..40), rng.usize(1..12), rng.bool());
        let batch = line.batch(0..count).chunk_size(size);
        let batch = if is_repeatable { batch.repeatable() } else { batch };
        let batch = match rng.u8(..4) {
            0 => batch.resend_singly(),
            1 => batch.fail_whole_batch(),
            _ => batch,
        };

        let mut seen = vec![Seen::default(); count];
        let results = batch.send(|items| {
            assert!((1..=size).contains(&items.len()), "seed {seed}");
            let (mode, whole) = (rng.u8(..12), any_verdict(&mut rng));
            let mut results = Vec::new();
            for &item in &items {
                let verdict = match mode {
                    0 => whole,
                    1 => Verdict::new(Class::Transient).never_ran(),
                    2 => Class::TimedOut.into(),
                    3 => Class::Permanent.into(),
                    _ if rng.bool() => Class::Success.into(),
                    _ => any_verdict(&mut rng),
                };
                let seen = &mut seen[item];
                assert!(!seen.must_not_return, "seed {seed}: item {item} was resent");
                seen.sends += 1;
                seen.has_succeeded = verdict.class == Class::Success;
                seen.may_have_run |= verdict.may_have_run;
                seen.must_not_return = matches!(verdict.class, Class::Success | Class::Permanent)
                    || verdict.is_final
                    || (verdict.may_have_run && !is_repeatable);
                results.push(if seen.has_succeeded { Ok(item) } else { fail(verdict) });
            }
            async move {
                match mode {
                    0 => fail(whole),
                    1 => Err(Failure::too_large("big")),
                    2 => pending().await,
                    3 => accept(&items[1..]),
                    _ => Ok(results),
                }
            }
        });
        let results = results.await;

        assert_eq!(results.len(), count);
        for (item, (result, seen)) in results.into_iter().zip(seen).enumerate() {
            let told = result.map_err(|error| (error.attempts, error.may_have_run));
            let truth = seen.has_succeeded.then_some(item).ok_or((seen.sends, seen.may_have_run));
            assert_eq!(told, truth, "seed {seed}");
        }
    }
}

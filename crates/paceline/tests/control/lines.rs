use paceline::{Lines, Reason};

use crate::*;

fn lines(max_keys: u32) -> Lines<u32> {
    Lines::new(builder(&[]).max_keys(max_keys)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_forgets_only_idle_lines() {
    let lines = lines(100);
    call(&lines.get(&0), Verdict::new(Class::RateLimited).with_wait(secs(7200))).await;
    lines.get(&1).open_breaker();
    let in_use = lines.get(&2);
    call(&in_use, Class::Success).await;
    for key in 4..20_000 {
        assert_eq!(call(&lines.get(&key), Class::Success).await, None);
        call(&lines.get(&3), Class::Success).await;
        assert!(lines.len() <= 100);
    }
    assert_eq!(call(&lines.get(&0), Class::Success).await.unwrap().retry_after, Some(secs(7200)));
    assert_eq!(call(&lines.get(&1), Class::Success).await.unwrap().reason, Reason::BreakerOpen);
    assert_eq!([2, 3, 4].map(|key| lines.get(&key).snapshot().calls), [1, 19_996, 0]);
}

#[tokio::test(start_paused = true)]
async fn past_the_bound_a_new_key_is_refused_until_there_is_room() {
    let lines = lines(2);
    let in_use = [lines.get(&0), lines.get(&1)];
    let end = call(&lines.get(&2), Class::Success).await.unwrap();
    assert_eq!((end.reason, end.attempts, end.waited), (Reason::TooManyKeys, 0, secs(0)));
    drop(in_use);
    assert_eq!(call(&lines.get(&2), Class::Success).await, None);
}

#[tokio::test(start_paused = true)]
async fn lines_jitter_apart_even_under_one_seed() {
    let lines = lines(2);
    assert_ne!(gaps(&lines.get(&0)).await.0, gaps(&lines.get(&1)).await.0);
}

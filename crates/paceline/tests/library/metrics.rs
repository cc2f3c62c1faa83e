//! The recorder and the process's gauges are global, so these share one test.

use std::thread::sleep;
use std::time::{Duration, Instant};

use metrics_exporter_prometheus::PrometheusBuilder;
use paceline::metrics::publish_then;
use paceline::{Line, Lines, Rate};

#[test]
fn named_lines_publish_what_they_do() {
    let exporter = PrometheusBuilder::new().install_recorder().unwrap();
    let shows = |samples: &[&str]| {
        let page = publish_then(|| exporter.render());
        for sample in samples {
            assert!(page.lines().any(|line| line == *sample), "{sample} in {page}");
        }
    };
    assert_eq!(publish_then(|| exporter.render()), "", "a process with no line is no client");

    let line = Line::builder().metrics("api").max_attempts(3).skip_waits().build().unwrap();
    line.call_blocking(|| Err::<(), _>("hunter2")).unwrap_err();
    shows(&[
        r#"paceline_calls_total{upstream="api"} 1"#,
        r#"paceline_attempts_total{upstream="api"} 3"#,
        r#"paceline_retries_total{upstream="api",cause="transient"} 2"#,
        r#"paceline_give_ups_total{upstream="api",reason="attempts"} 1"#,
        r#"paceline_give_ups_total{upstream="api",reason="max_wait"} 0"#,
        "paceline_backing_off 0",
        "paceline_paced 0",
    ]);

    // Lines of one name are added up, and a dropped line's counts stay.
    let paced = Line::builder().metrics("hosts").rate(Rate::per_second(1000));
    let hosts = Lines::<u8>::new(paced).unwrap();
    (0..3).for_each(|host| hosts.get(&host).call_blocking(|| Ok::<_, &str>(())).unwrap());
    shows(&[r#"paceline_upstream_paced{upstream="hosts"} 1"#, "paceline_paced 1"]);
    hosts.get(&0).call_blocking(|| Ok::<_, &str>(())).unwrap();
    drop(hosts);
    shows(&[r#"paceline_calls_total{upstream="hosts"} 4"#, "paceline_paced 0"]);

    // With no call and no word from the program, the gauges still follow.
    for (change, sample) in [
        (Line::open_breaker as fn(&Line), "paceline_backing_off 1\n"),
        (Line::reset_breaker, "paceline_backing_off 0\n"),
    ] {
        change(&line);
        let started = Instant::now();
        while !exporter.render().contains(sample) {
            assert!(started.elapsed() < Duration::from_secs(60), "no {sample}");
            sleep(Duration::from_millis(20));
        }
    }
    assert!(!exporter.render().contains("hunter2"));
}

use crate::harness::*;

#[test]
fn an_unusable_setting_is_refused_by_name() {
    let cases = [
        ("factor", "NaN"),
        ("factor", "-1"),
        ("factor", "two"),
        ("rate", "0/s"),
        ("rate", "40"),
        ("rate", "inf/s"),
        ("rate", "4/0s"),
        ("cost_rate", "-1/s"),
        ("base", "2m"),
        ("burst", "0"),
        ("max_attempts", "0"),
        ("deadline", "0s"),
        ("attempt_timeout", "0s"),
        ("max_wait", "5"),
        ("max_queue", "-1"),
        ("profile", "fast"),
        ("colour", "red"),
        ("max_wait", "18446744073709551615s 1000ms"),
        ("rate", "1/18446744073709551615s 1000ms"),
        ("rate", "40/.5s"),
    ];
    for (name, text) in cases {
        let mut settings = Settings::default();
        let error = settings.set(name, text).and_then(|()| Line::new(settings, 0)).expect_err(text);
        assert_eq!(error.setting(), name, "{text}");
    }
}

#[test]
fn rates_and_durations_read_as_people_write_them() {
    for (text, per_second) in
        [("40/s", 40.0), ("120 / min", 2.0), ("100/10s", 10.0), ("4/0.5s", 8.0)]
    {
        let rate: Rate = text.parse().unwrap();
        assert_eq!(rate.as_per_second(), per_second);
        assert_eq!(rate.to_string().parse(), Ok(rate));
    }
    assert_eq!(parse_duration("1.5s"), Ok(ms(1500)));
    assert_eq!(parse_duration("1h 30m"), Ok(secs(5400)));
}

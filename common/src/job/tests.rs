use super::*;

#[test]
fn each_fault_names_its_field_and_its_fix() {
    let cases = [
        (r#"{"shell":"x","retrys":1}"#, "retrys: unknown field; did you mean `retries`?"),
        (r#"{"shell":"x","Cron":"* * * * *"}"#, "Cron: unknown field; did you mean `cron`?"),
        (r#"{"shell":"x","timezone":"UTC"}"#, "timezone: unknown field; did you mean `zone`?"),
        (r#"{"shell":"x","remarks":""}"#, "remarks: unknown field; the fields here are description"),
        (r#"{"http":{"uri":"x"}}"#, "http.uri: unknown field; did you mean `url`?"),
        (r#"{"http":{"url":"ftp://x"}}"#, "http.url: is neither http nor https"),
        (r#"{"shell":"x","timeout":30}"#, "timeout: invalid type: integer `30`, expected a duration in quotes"),
        (r#"{"shell":"x","every":"50ms"}"#, "every: 50ms is too short; use at least 100ms"),
        (r#"{"shell":"x","every":"1s","cron":"* * * * *"}"#, "every: cannot go with `cron`"),
        (r#"{"shell":"x","overlap":"never"}"#, "overlap: \"never\" is not allowed here; write one of queue, skip"),
        (r#"{"shell":"x","zone":"Europe/Berln"}"#, "zone: unknown zone \"Europe/Berln\"; did you mean Europe/Berlin"),
        (r#"{"shell":"x","shell":"y"}"#, "duplicate field `shell`"),
        (r#"{"every":"1s"}"#, "it does nothing"),
        (r#"{"handler":"x","env":{"A":"1"}}"#, "env: goes only with `shell`"),
        (r#"{"shell":"x","env":{"A=B":"1"}}"#, "env.A=B: is not a valid name"),
        (r#"{"shell":"x","env":{"A":{"secrt":"S"}}}"#, "env.A.secrt: unknown field; did you mean `secret`?"),
        (
            r#"{"http":{"url":"http://h","headers":{"A":"1\r\nB: 2"}}}"#,
            "http.headers.A: contains the control character",
        ),
        (r#"{"shell":"x","route_by":"tenant"}"#, "route_by: goes only with"),
        (r#"{"shell":"x","route":"broadcast","shards":2}"#, "shards: cannot go with"),
        (r#"{"shell":"x","per":{"param":"tenant"}}"#, "per: limits nothing"),
        (r#"{"shell":"x","env":{"TICKWHEEL_JOB":"y"}}"#, "env.TICKWHEEL_JOB: the worker sets"),
        (r#"{"shell":"x","shards":0}"#, "shards: is out of range"),
        (r#"{"shell":"x","concurrency":0}"#, "concurrency: 0 would"),
        (r#"{"shell":"x","rate":"fast"}"#, "rate: the rate \"fast\" cannot be read"),
        (r#"{"shell":"x","rate":"5/M"}"#, "rate: the duration \"1M\" is ambiguous"),
        (
            r#"{"steps":{"a":{"shell":"x","after":"fetc"},"fetch":{"shell":"x"}}}"#,
            "steps.a.after: no step is named fetc; did you mean fetch?",
        ),
        (
            r#"{"steps":{"a":{"shell":"x","after":"b"},"b":{"shell":"x","map":"c"},"c":{"shell":"x","after":"b"}}}"#,
            "steps.b: the steps form a cycle (b after c after b)",
        ),
        (r#"{"steps":{"a":{"shell":"x","after":"a"}}}"#, "steps.a: the steps form a cycle (a after a)"),
        (r#"{"steps":{"a":{"timeout":"1s"}}}"#, "steps.a: it does nothing"),
        (r#"{"shell":"x"} x"#, "this is not valid JSON: trailing characters at line 1 column 15"),
    ];
    for (json, expected) in cases {
        let message = Job::from_json(json.as_bytes()).unwrap_err().to_string();
        assert!(message.starts_with(expected), "{json} gave {message}");
    }
}

#[test]
fn other_spellings_are_the_same_job() {
    let clean = r#"{"shell":"a\nb","every":"90s","rate":"5/1m","env":{"N":"1"},"overlap":"skip","zone":"Asia/Tokyo","params":{"a":1,"b":2}}"#;
    let other = r#"{"params_json":"{\"b\": 2, \"a\": 1}","zone":"asia/tokyo","overlap":"Skip","every":"1m 30s","rate":"5 per minute","env":{"N":1},"shell":"a\r\nb"}"#;
    assert_eq!(Job::from_json(clean.as_bytes()), Job::from_json(format!("\u{feff}{other}").as_bytes()));
}

#[test]
fn jobs_that_differ_only_in_their_params_share_the_rest_and_stay_apart() {
    let job = |id: u32| Job::from_json(format!(r#"{{"params": {{"id": {id}}}, "shell": "true"}}"#).as_bytes()).unwrap();
    let (first, second) = (job(1), job(2));
    assert!(std::ptr::eq(&*first, &*second) && first != second);
    assert_eq!(second.source(), r#"{"shell":"true","params":{"id":2}}"#);
    assert_eq!((second.size(), second.spec().params), (second.source().len(), second.params));
}

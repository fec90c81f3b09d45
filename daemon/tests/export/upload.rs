//! Uploading segments.

use std::process::Output;

use serde_json::json;

use crate::SAMPLE;
use crate::collector::{Collector, Received};
use crate::support::{Client, Home, WEIR, server, wait_until};

fn unpacked(object: &Received) -> String {
    std::io::read_to_string(flate2::read::GzDecoder::new(&object.body[..])).unwrap()
}

fn home_with_days(days: &[u8]) -> Home {
    let home = Home::new();
    for day in days {
        home.write(&format!(".weir/logs/202603{day}T100000.000Z.ndjson"), format!("{SAMPLE}{{\"torn\n"));
    }
    home
}

#[track_caller]
fn refusal(output: Output) -> String {
    assert!(!output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn an_upload_that_fails_midway_goes_on_where_it_stopped_under_the_same_names() {
    let (home, collector) = (home_with_days(&[29, 30, 31]), Collector::start(&[200, 503]));
    let to = format!("{}/team/?sig=canary", collector.address);
    let export = ["export", "--to", &to, "--host", "my laptop", "--header", "Authorization: Bearer canary"];
    let reason = refusal(home.weir(&export));
    assert!(reason.contains("503") && !reason.contains("canary"), "{reason}");
    assert_eq!(home.weir_json(&export)["objects"].as_array().unwrap().len(), 2);
    assert_eq!(home.weir_json(&export)["objects"], json!([]));

    let (received, accepted) = (collector.received(), collector.accepted());
    assert_eq!((received.len(), &received[1].uri), (4, &received[2].uri));
    for (object, day) in accepted.iter().zip(29..) {
        let start = format!("/team/day=2026-03-{day}/host=my-laptop/202603{day}T100000.000Z-");
        assert!(
            object.uri.path().starts_with(&start) && object.uri.path().ends_with(".ndjson.gz"),
            "{}",
            object.uri
        );
        assert_eq!((object.uri.query(), unpacked(object).as_str()), (Some("sig=canary"), SAMPLE));
        assert_eq!(object.headers["authorization"], "Bearer canary");
    }
}

#[test]
fn a_segment_that_is_rotated_away_during_an_outage_is_reported() {
    let (home, collector) = (home_with_days(&[30, 31]), Collector::start(&[503]));
    refusal(home.weir(&["export", "--to", &collector.address]));
    std::fs::remove_file(home.path(".weir/logs/20260330T100000.000Z.ndjson")).unwrap();
    assert_eq!(
        home.weir_json(&["export", "--to", &collector.address])["missed"],
        json!(["20260330T100000.000Z"])
    );
}

#[test]
fn the_daemon_uploads_every_entry_once_through_an_outage() {
    let collector = Collector::start(&[500]);
    let home = Home::with_settings(&format!("[export]\nto = \"{}\"\nevery = \"20ms\"", collector.address));
    let mut client = home.session(&[server()]);
    for n in 0..3 {
        client.call("echo", json!({"n": n}));
        let logged = home.weir_text(&["export"]);
        wait_until("the log has arrived", || {
            collector.accepted().iter().map(unpacked).collect::<String>() == logged
        });
    }
}

#[test]
fn the_configs_credentials_go_only_to_its_own_destination() {
    let (home, own, other) = (home_with_days(&[31]), Collector::start(&[]), Collector::start(&[]));
    home.write(
        ".weir/config.toml",
        format!("[export]\nto = \"{}\"\nheaders = [\"X-Key: canary\"]", own.address),
    );
    home.weir_text(&["export", "--to"]);
    let _follower = Client::spawn(home.command(WEIR).args(["export", "--follow", "--to", &other.address]));
    wait_until("the other has its copy", || other.accepted().len() == 1);
    assert_eq!(
        [own, other].map(|collector| collector.accepted()[0].headers.contains_key("x-key")),
        [true, false]
    );
}

#[test]
fn buckets_are_signed_for_with_the_usual_variables() {
    let (home, collector) = (home_with_days(&[31]), Collector::start(&[]));
    let s3 = [
        ("AWS_ENDPOINT_URL", collector.address.as_str()),
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", "key"),
    ];
    let gcs = [("GOOGLE_BASE_URL", collector.address.as_str()), ("GOOGLE_BEARER_TOKEN", "abc")];
    for (to, variables, authorization) in
        [("s3://b/logs", &s3[..], "AWS4-HMAC-SHA256 Credential=id/"), ("gs://b/logs", &gcs, "Bearer abc")]
    {
        let output =
            home.command(WEIR).args(["export", "--to", to]).envs(variables.iter().copied()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let object = collector.accepted().pop().unwrap();
        let path: String =
            url::form_urlencoded::parse(object.uri.path().as_bytes()).map(|(path, _)| path).collect();
        assert!(path.starts_with("/b/logs/day=2026-03-31/host="), "{path}");
        assert!(object.headers["authorization"].to_str().unwrap().starts_with(authorization));
        assert_eq!(unpacked(&object), SAMPLE);
    }
}

#[test]
fn mistakes_are_named_and_nothing_is_contacted() {
    let (home, collector) = (Home::new(), Collector::start(&[]));
    // The home has no log, and every address that a store could turn to is the collector's.
    let variables = ["AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT", "GOOGLE_BASE_URL", "GOOGLE_PROXY_URL"]
        .map(|name| (name, &collector.address));
    for (options, reason) in [
        (&["--to", "s3://b"][..], "no S3 credentials"),
        (&["--to", "gs://b"], "no GCS credentials"),
        (&["--to", "b/logs"], "is not an address"),
        (&["--to"], "config.toml"),
        (&["--to", &collector.address, "--header", "nothing"], "Name: value"),
        (&["--to", &collector.address, "--server", "only"], "cannot be used with"),
    ] {
        let said = refusal(home.command(WEIR).arg("export").args(options).envs(variables).output().unwrap());
        assert!(said.contains(reason), "{said}");
    }
    assert!(collector.received().is_empty());
}

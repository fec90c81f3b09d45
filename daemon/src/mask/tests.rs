use std::borrow::Cow;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::launch::{Context, Target};

fn launch(words: &[&str], env: &[(&str, &str)]) -> Launch {
    let env = env.iter().map(|(name, value)| (name.into(), value.into())).collect();
    Launch {
        name: "test".into(),
        target: Target::Command { program: "server".into(), args: words.iter().map(Into::into).collect() },
        context: Context { env, ..Context::default() },
    }
}

/// Each case is a text with its secrets between `«` and `»`. They are split so that no scanner takes them for real.
const TEXTS: &[&str] = &[
    "DB_PASSWORD=«a&b,c» next",
    "export OPENAI_KEY='«two words»'",
    "a\n  password: «two words»\nb: 1",
    "a\npwd=«x1»",
    "API key: «abc»",
    "> Authorization: «Basic dXNlcjpwYXNz»\r\n",
    "Set-Cookie: «a=b; c=d»",
    "GET /cb?state=1&code=«4/0Ab»&scope=x",
    "https://h/x?key=«abc»#top https://h/?X-Amz-Signature=«00ff»",
    "postgres://me:«p@ss»@db:5432/x redis://:«a/b»@db",
    "https://me@corp.com:«pw»@host/",
    r#"got {"user":"a","apiKey":"«x\"y»"} back"#,
    r#"body="{\"token\":\"«abc»\",\"n\":1}""#,
    "run --api-key «abc» --verbose",
    concat!("x\n«sk", "-ant-api03-AAAAbbbbCCCCdddd0000»."),
    concat!("é«ghp", "_0123456789abcdefghijABCDEFGHIJ012345» «AKIA", "ABCDEFGHIJKLMNOP»"),
    concat!(
        "«lin_api",
        "_0123456789abcdefghijABCDEFGHIJ0123456789» javelin_api_key_of_the_2nd_gateway_in_the_list"
    ),
    concat!("«eyJ", "hbGciOiJub25lIn0.eyJzdWIiOiIxIn0.c2ln» sent as Bearer «abc123def456»"),
    concat!("-----BEGIN RSA PRIVATE", " KEY-----«\nMIIB\nAAAA\n»-----END RSA PRIVATE KEY-----\nrest"),
    concat!("-----BEGIN PRIVATE", " KEY-----«\nMIIB»... is cut, and the rest stays"),
    "1, auth: «token:» «abc» and auth=«password=»\"«abc»\" or pass=«a,secret='b c»'",
    "run --auth «Bearer» «abc123def456» sk-Bearer «abc123def456»",
    concat!("-----BEGIN PRIVATE", " KEY-----«\nrun »--api-key «abc»"),
    "max_tokens=5 token_type: bearer bypass=1 progressToken=7 PWD=/home/me exit code=3",
    "if token == x { Token::new() } auth: true, task-0123456789012345678901234",
    "sk-learn-compatible-estimators http://localhost:8080/a@b git@host:a/b Bearer tokens expire",
];

fn plain_and_masked(case: &str) -> (String, String) {
    let parts = || case.split(['«', '»']).enumerate();
    let masked = parts().map(|(index, part)| if index % 2 == 1 { MASK } else { part }).collect();
    (parts().map(|(_, part)| part).collect(), masked)
}

#[test]
fn secrets_are_masked_alike_in_text_in_json_strings_and_in_json_within_those() {
    let masker = Masker::default();
    for (plain, masked) in TEXTS.iter().map(|case| plain_and_masked(case)) {
        assert_eq!(masker.text(&plain), masked);
        let wrap = |text: &str| json!({ "text": text }).to_string();
        assert_eq!(masker.json(&wrap(&plain)), wrap(&masked));
        assert_eq!(masker.json(&wrap(&wrap(&plain))), wrap(&wrap(&masked)));
    }
}

#[test]
fn values_under_secret_keys_are_masked_and_the_rest_keeps_its_bytes() {
    for case in [
        r#"{"n":1.50, "Password" : «"a\"b"», "pin_secret":«1234»,"token":null,"big":123456789012345678901}"#,
        r#"{"credentials":{"user":«"a"»,"list":[«"b"»,true]},"after":"c"}"#,
        r#"{"p\u0061ssword":«"a"»}"#,
        r#"{"env":[{"name":"DB_PASSWORD","value":«"a"»},{"name":"HOME","value":"b"}]}"#,
        r#"{"args":["--token",«"a"»,"--port","1"]}"#,
        r#"{"properties":{"Password":{"id":«"a"»}}}"#,
    ] {
        let (plain, masked) = plain_and_masked(case);
        assert_eq!(Masker::default().json(&plain), masked.replace(MASK, &json::encode(MASK)));
    }
}

#[test]
fn schemas_and_progress_tokens_stay_readable_and_are_not_copied() {
    for text in [
        r#"{"inputSchema":{"properties":{"password":{"minLength":8,"description":"Yours"}},"required":["password"]}}"#,
        r#"{"properties":{"token":{"type":"string"}}}"#,
        r#"{"_meta":{"progressToken":"abc"},"nextPageToken":"def"}"#,
    ] {
        assert!(matches!(Masker::default().json(text), Cow::Borrowed(_)), "{text}");
    }
}

#[test]
fn other_encoders_escapes_hide_nothing() {
    let masker = Masker::for_launches([&launch(&[], &[("MY_SECRET", "canary+/é<1")])]);
    for text in [
        r#""{\u0022token\u0022:\u0022canary\u0022}""#,
        r#""token\u003dcanary""#,
        r#""{\"token\"\n: \"canary\"}""#,
        r#""https:\/\/me:canary@host\/""#,
        r#""/cb?a=1\u0026code=canary""#,
        r#""canary\u002B\/\u00e9\u003c1""#,
        r#""\ud83d token=canary""#,
    ] {
        let masked = masker.json(text);
        assert!(!masked.contains("canary") && json::is_valid(&masked), "{masked}");
    }
}

#[test]
fn colours_hide_nothing_and_stay_where_there_is_no_secret() {
    let masker = Masker::default();
    let coloured = "\x1b[3mtoken\x1b[0m\x1b[2m=\x1b[0mcanary \x1b[32mdone\x1b[0m";
    assert_eq!(masker.text(coloured), "token=[masked] done");
    assert_eq!(masker.json(&json::encode(coloured)), r#""token=[masked] done""#);
    let masker = Masker::for_launches([&launch(&[], &[("A_TOKEN", "can\x02ary")])]);
    assert_eq!(
        masker.text("\x1b[0mcan\x02ary pwd=a \x1b[ pwd=b"),
        "[masked] pwd=[masked] \x1b[ pwd=[masked]"
    );
    assert_eq!(masker.text("\x1b[32mdone"), "\x1b[32mdone");
}

#[test]
fn a_no_break_space_hides_nothing() {
    let masker = Masker::default();
    for text in [
        "run --token_canary",
        "run_--token canary",
        "Bearer_canary123",
        "token_=_canary",
        "token:_'canary 1'",
    ] {
        let text = text.replace('_', "\u{a0}");
        let escaped = json::encode(&text).replace('\u{a0}', "\\u00a0");
        for masked in [masker.text(&text), masker.json(&json::encode(&text)), masker.json(&escaped)] {
            assert!(masked.contains(MASK) && !masked.contains("canary"), "{masked}");
        }
    }
    assert_eq!(masker.text("10\u{a0}--\u{a0}20"), "10\u{a0}--\u{a0}20");
}

#[test]
fn a_launchs_secrets_are_masked_wherever_they_turn_up() {
    let launch = launch(
        &[
            "--api-key",
            "canary-1",
            "--token=canary-2",
            "-e",
            "X_SECRET=canary-3",
            "--pass",
            "pw",
            "/srv/data",
        ],
        &[
            ("GITHUB_TOKEN_WORK", "canary-4"),
            ("DATABASE_URL", "postgres://me:canary%405@db/x"),
            ("HEADERS", r#"{"Authorization":"Bearer canary-6"}"#),
            ("STORE", "Name=a;AccountKey=canary-7;Suffix=b"),
            ("AUTH_PROVIDER", "google"),
            ("PIN_SECRET", "90817263"),
            ("PWD", "/srv/data"),
            ("SSH_AUTH_SOCK", "/run/agent"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/srv/key.json"),
        ],
    );
    let masker = Masker::for_launches([&launch]);
    let echoed = "canary-1 canary-2 canary-3 canary-4 canary@5 canary-6 canary-7 google /srv/data /run/agent /srv/key.json";
    assert_eq!(
        masker.text(echoed),
        format!("{MASK} ").repeat(7) + "google /srv/data /run/agent /srv/key.json"
    );
    assert_eq!(masker.json(r#"{"canary-1":90817263}"#), r#"{"[masked]":"[masked]"}"#);
    assert_eq!(
        launch.display(),
        "server --api-key [masked] --token=[masked] -e X_SECRET=[masked] --pass [masked] /srv/data"
    );
}

#[test]
fn a_private_key_is_followed_across_lines() {
    let mut block = KeyBlock::default();
    let lines =
        [concat!("-----BEGIN PRIVATE", " KEY-----"), "MIIB", "AA==", "-----END PRIVATE KEY-----", "done"];
    assert_eq!(lines.map(|line| block.covers(line)), [false, true, true, false, false]);
}

const FRAGMENTS: &str = "(token|password|value|code|[:=\"'\\\\{}\\[\\], \n&?@/é]|://| --|sk-|eyJ|Bearer |\
                         -----BEGIN PRIVATE KEY-----|A1b2C3d4E5f6|\\\\u00){0,24}";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn json_stays_valid_and_a_known_value_never_survives(
        key in FRAGMENTS, before in FRAGMENTS, after in FRAGMENTS, secret in "[a-z]{3}[\"\\\\/é+ ]{0,2}[0-9]{4}",
    ) {
        let masker = Masker::for_launches([&launch(&[], &[("A_TOKEN", &secret)])]);
        let text = format!("{before}{secret}{after}");
        prop_assert!(!masker.text(&text).contains(&secret));
        let nested = json!([text]).to_string();
        let message = json!({ key: [before, 1, { "a": text }], "b": nested }).to_string();
        let masked = masker.json(&message);
        prop_assert!(json::is_valid(&masked), "{masked}");
        let escaped = json::encode(&secret);
        prop_assert!(!masked.contains(escaped.trim_matches('"')), "{masked}");
    }
}

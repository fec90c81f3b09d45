//! What one user was shown is not shown to the next.

use serde_json::{Value, json};

use crate::provider::Protected;
use crate::{Home, Window, assert_error};

fn sign_in(home: &Home, protected: &Protected) {
    let (_, started) = home.api("POST", "/v1/logins", &json!({"server": protected.server.url()}).to_string());
    let started: Value = serde_json::from_str(&started).unwrap();
    let address = protected.consent(&started["authorizationUrl"].as_str().unwrap().parse().unwrap());
    let login = format!("/v1/logins/{}", started["id"].as_str().unwrap());
    home.api("POST", &format!("{login}/redirect"), &json!({"address": address}).to_string());
    assert_eq!(home.api("GET", &login, "").0, 200);
}

#[test]
fn a_cached_list_outlasts_neither_a_new_sign_in_nor_a_sign_out() {
    let (home, protected) = (Home::new(), Protected::start());
    home.weir_text(&["restart"]);
    let sessions_after_one_more_window = || {
        let mut window = Window::ready(&home, &protected.server, &["--on-demand"]);
        window.result("tools/list", json!({}));
        window.finish();
        protected.server.seen("initialize").len()
    };
    sign_in(&home, &protected);
    assert_eq!([sessions_after_one_more_window(), sessions_after_one_more_window()], [1, 1]);
    sign_in(&home, &protected);
    assert_eq!(sessions_after_one_more_window(), 2);

    let mut open = Window::ready(&home, &protected.server, &["--on-demand"]);
    open.result("tools/list", json!({}));
    open.echo(json!({}));
    home.weir_text(&["logout", &protected.server.url()]);
    assert_error(&open.request("tools/list", json!({})), &["401"]);
    let mut next = Window::open(&home, &protected.server.url(), &["--on-demand"], &[]);
    assert_error(&next.request("initialize", crate::greeting()), &["401"]);
}

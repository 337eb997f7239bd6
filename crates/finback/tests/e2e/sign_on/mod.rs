//! Single sign-on in a browser, against the provider `oidc-provider`.

use crate::harness::*;
use crate::projects::with_projects;

fn set_people(cluster: &Cluster, people: Value) {
    cluster.write("next.json", people.to_string());
    std::fs::rename(cluster.path("next.json"), cluster.path("people.json")).unwrap();
}

fn in_groups(groups: &[&str]) -> Value {
    json!({"subject-1": {"preferred_username": "analyst", "groups": groups}})
}

fn start(options: &[&str]) -> (Cluster, Process, Browser) {
    let mut cluster = with_projects(&["data"]);
    set_people(&cluster, in_groups(&["data-team"]));
    let redirect_uri = cluster.json(&["sso", "show"])["redirect_uri"].as_str().unwrap().to_owned();
    let mut provider = cluster.launch(cluster.program("node").args([
        repository("crates/finback/tests/e2e/sign_on/provider.mjs"),
        repository("target/node/node_modules/oidc-provider/lib/index.js"),
        cluster.host.to_string(),
        redirect_uri,
    ]));
    until("the provider listens", || {
        assert!(!provider.has_exited());
        provider.stdout().contains("listening")
    });
    let issuer = format!("http://{}:7480", cluster.host);
    let mut set = cluster.command(&["sso", "set", "--issuer", &issuer, "--client-id", "finback"]);
    cluster.feed("the client's secret", set.args(options)).exits(0);
    cluster.enter("data");
    cluster.ok(&["project", "group", "data-team", "operator"]);
    cluster.apply("load", "tasks: {t: {run: x}}");
    let browser = Browser::start(&cluster);
    (cluster, provider, browser)
}

fn sign_on_first(browser: &Browser) {
    browser.open("/projects/data/workflows");
    browser.click("a", "single sign-on");
    browser.fill("[name=login]", "subject-1");
    browser.fill("[name=password]", "any");
    browser.click("button", "Sign-in");
    browser.click("button", "Continue");
}

/// The provider remembers the person, and only asks for consent.
fn sign_on_again(browser: &Browser, query: &str) {
    browser.open(&format!("/sign-on{query}"));
    browser.click("button", "Continue");
}

fn log_in(cluster: &Cluster, browser: &Browser) -> Sandbox {
    sign_on_again(browser, "?terminal=true");
    browser.sees("#terminal-code", "Paste this code");
    let code = browser.texts("#terminal-code code").pop().unwrap();
    let laptop = Sandbox::new();
    let url = format!("http://{}", cluster.http_address());
    let log_in = || laptop.feed(&code, &mut laptop.command(&["login", &url, "--sso", "--project", "data"]));
    log_in().exits(0);
    log_in().exits(3);
    laptop
}

#[test]
#[ignore = "needs Chromium and Node"]
fn a_person_signs_on_by_group_takes_over_no_account_and_bad_tokens_are_refused() {
    let (cluster, _provider, browser) = start(&[]);
    cluster.add_user("analyst", "admin");
    sign_on_first(&browser);
    browser.sees("main a", "load");
    assert_eq!(browser.run("return location.pathname"), "/projects/data/workflows");
    let me = log_in(&cluster, &browser).json(&["whoami"]);
    assert_eq!((&me["user"], &me["role"]), (&json!("analyst-2"), &json!("operator")));

    for (fault, cause) in [
        ("expired", "xpired"),
        ("replayed", "of another sign-on"),
        ("audience", "udience"),
        ("issuer", "ssuer"),
        ("forged", "ignature"),
    ] {
        cluster.write("fault", fault);
        sign_on_again(&browser, "");
        browser.sees("[role=alert]", cause);
    }

    // The address with which the provider has sent a browser back serves once.
    cluster.write("fault", "none");
    sign_on_again(&browser, "?terminal=true");
    browser.sees("#terminal-code", "Paste this code");
    browser.open(browser.run("return location.pathname + location.search").as_str().unwrap());
    browser.sees("[role=alert]", "sign-on is over");
}

#[test]
#[ignore = "needs Chromium and Node"]
fn rights_go_with_the_group_and_the_account_and_the_owner_needs_no_provider() {
    let (cluster, mut provider, browser) = start(&["--recheck", "1s", "--max-age", "8s"]);
    set_people(&cluster, in_groups(&["strangers"]));
    sign_on_first(&browser);
    browser.sees("[role=alert]", "your groups: strangers");

    set_people(&cluster, in_groups(&["data-team"]));
    let laptop = log_in(&cluster, &browser);
    let token = laptop.ok(&["token", "create", "ci"]).stdout;
    let both_work = |expected: bool| {
        let codes = [laptop.run(&["workflows"]).code, cluster.run_as(&token, &["workflows"]).code];
        codes.iter().all(|&code| (code == 0) == expected)
    };
    assert!(both_work(true));
    set_people(&cluster, in_groups(&[]));
    until("the group's role is gone", || both_work(false));
    set_people(&cluster, in_groups(&["data-team"]));
    until("it is back", || both_work(true));
    set_people(&cluster, json!({}));
    until("the account is gone", || both_work(false));

    set_people(&cluster, in_groups(&["data-team"]));
    sign_on_again(&browser, "");
    browser.sees(".account", "analyst");
    cluster.run_as(&token, &["workflows"]).exits(0);
    provider.kill();
    until("the provider's last word has lapsed", || cluster.run_as(&token, &["workflows"]).code != 0);
    cluster.add_user("local", "viewer");
    assert_eq!(cluster.stranger().signed_in("local").get("/projects/data/api/v1/workflows").status, 200);
    Browser::signed_in(&cluster).sees("h1", "Overview");
}

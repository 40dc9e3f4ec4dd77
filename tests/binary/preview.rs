use limiter_tests::{
    frames::{udp, v4},
    server::{Server, assert_says, command, limiter, pins, refusal, refused, shell, warnings},
};

#[test]
#[ignore = "needs root"]
fn a_preview_prints_the_changes_and_warnings_and_makes_none() {
    let server = Server::start();
    limiter("attach eth0 --rate 1000pps");
    let policy = "deny = '10.0.0.0/8'\nrule = [{ name = 'new', limit = [{ rate = '100M' }] }]";
    let file = server.file("new.toml", policy);
    let before = pins();
    let preview = limiter(&format!("apply eth0 {file} --preview --confirm-within 1m"));
    assert_says(&preview, &["+ deny 10.0.0.0/8", "- rule default", "Nothing was applied"]);
    assert_says(&warnings(&format!("apply eth0 {file} --preview")), &["new.toml:2", "100mbit"]);
    assert_eq!((pins(), server.passes(&udp(v4(1)), 1)), (before, 1));

    let changes = |said: &str| {
        said.lines().filter(|line| line.starts_with(' ')).map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(changes(&limiter(&format!("apply eth0 {file}"))), changes(&preview));
    assert_says(&limiter(&format!("apply eth0 {file} --preview")), &["would change nothing"]);
}

#[test]
#[ignore = "needs root"]
fn a_preview_fails_where_the_apply_would_be_refused() {
    let server = Server::start();
    server.add_addresses();
    shell("ip route add default via 192.0.2.254");
    limiter("attach eth0 --rate 1000pps");
    let apply = format!("apply eth0 {}", server.file("new.toml", "deny = '192.0.2.0/24'"));
    let preview = command(&format!("{apply} --preview")).output().unwrap();
    assert_says(&String::from_utf8_lossy(&preview.stdout), &["+ deny 192.0.2.0/24"]);
    assert_eq!(refusal(preview), refused(&apply));
    limiter(&format!("{apply} --preview --force"));

    limiter(&format!("{apply} --force --confirm-within 1m"));
    assert_says(&refused(&format!("{apply} --preview --force")), &["on trial"]);
}

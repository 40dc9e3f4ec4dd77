use limiter_tests::{server::assert_says, terminal::Terminal};

#[test]
#[ignore = "needs tmux"]
fn the_simulator_follows_its_keys() {
    let terminal = Terminal::run("simulate --rate 2/s --capacity 5 --cost 2");
    terminal.wait_for("accepted 0");
    terminal.press("Space Space Space t Space");
    assert_says(&terminal.wait_for("accepted 3"), &["refused 1", "time 1.00 s", "balance 1 "]);
    terminal.press("Tab 1 Enter");
    terminal.wait_for("raise the capacity");
    terminal.press("0 Enter");
    assert_says(&terminal.wait_for("capacity 10 "), &["accepted 0", "balance 10"]);
    terminal.press("Space p");
    assert_says(&terminal.wait_for("running   balance 10"), &["accepted 1"]);
    terminal.press("r");
    terminal.wait_for("accepted 0");
    terminal.press("q");
    terminal.assert_restored();
}

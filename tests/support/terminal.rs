//! `limiter` on a real terminal of 80 by 24, in a tmux server of the test's own.

use crate::{
    daemon::wait_for,
    server::{binary, shell},
};

pub struct Terminal {
    tmux: String,
}

impl Terminal {
    pub fn run(arguments: &str) -> Self {
        Self::with_environment("NO_COLOR=", arguments)
    }

    pub fn with_environment(variables: &str, arguments: &str) -> Self {
        let terminal =
            Self { tmux: format!("tmux -u -f /dev/null -L limiter-test-{}", fastrand::u64(..)) };
        let script = format!(
            "{variables} {} {arguments}; echo exit=$?; stty -a; sleep 60",
            binary().display()
        );
        terminal.tmux(&format!("new-session -d -x 80 -y 24 'trap : INT; {script}'"));
        terminal
    }

    pub fn tmux(&self, command: &str) -> String {
        shell(&format!("{} {command}", self.tmux))
    }

    pub fn press(&self, keys: &str) {
        self.tmux(&format!("send-keys {keys}"));
    }

    /// The screen, once it shows `text`.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        wait_for(text, || self.tmux("capture-pane -p"))
    }

    /// Checks that the program ended well and left the terminal as it found it.
    #[track_caller]
    pub fn assert_restored(&self) {
        crate::server::assert_says(&self.wait_for("icanon"), &["exit=0", " icanon", " echo "]);
        assert_eq!(self.tmux("display -p '#{alternate_on} #{cursor_flag}'"), "0 1\n");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = std::process::Command::new("sh")
            .args(["-c", &format!("{} kill-server", self.tmux)])
            .status();
    }
}

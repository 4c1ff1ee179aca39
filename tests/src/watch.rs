//! Every version of one object, for what must stay true throughout a long scenario.

use std::{os::unix::process::CommandExt, process::Command};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use crate::{lab::get, programs::Process, until};

/// The API server ends a watch when its CRD changes. This one reconnects, and misses only what is
/// written and overwritten meanwhile.
pub struct Watch {
    path: String,
    kubectl: Process,
    /// How many of its events are about versions from before it began.
    stale: usize,
}

impl Watch {
    /// `path` is the object's API path.
    #[track_caller]
    pub fn begin(path: &str) -> Self {
        let (collection, name) = path.rsplit_once('/').unwrap();
        // Version 0 starts from the API server's cache. Asking for the latest times out on a quiet kind.
        let query =
            format!("watch=1&resourceVersion=0&timeoutSeconds=3600&fieldSelector=metadata.name={name}");
        let arguments =
            ["-c", r#"while kubectl get --raw "$0"; do :; done"#, &format!("{collection}?{query}")];
        let kubectl = Process::spawn(Command::new("sh").args(arguments).process_group(0));
        let mut watch = Self { path: path.to_owned(), kubectl, stale: 0 };
        until(&format!("the watch of {path} to begin"), || watch.events(), |events| !events.is_empty());
        watch.stale = watch.versions().len() - 1;
        watch
    }

    /// From the watch's beginning to the version that is stored now. Fails if the object was ever deleted.
    #[track_caller]
    pub fn versions(&self) -> Vec<Value> {
        let now = get(&self.path)["metadata"]["resourceVersion"].clone();
        let is_current = |event: &Value| event["object"]["metadata"]["resourceVersion"] == now;
        let events = until(
            &format!("the watch of {} to catch up", self.path),
            || self.events(),
            |events| events.iter().any(is_current),
        );
        let uid = |event: &Value| event["object"]["metadata"]["uid"].clone();
        let is_same = |event: &Value| event["type"] != "DELETED" && uid(event) == uid(&events[0]);
        assert!(events.iter().all(is_same), "{events:#?}");
        events.into_iter().skip(self.stale).map(|mut event| event["object"].take()).collect()
    }

    /// Checks that `part` of the object has been the same in every version.
    #[track_caller]
    pub fn assert_constant(&self, part: impl Fn(&Value) -> Value) {
        let mut parts: Vec<_> = self.versions().iter().map(part).collect();
        parts.dedup();
        assert!(parts.len() == 1 && !parts[0].is_null(), "{} went through: {parts:#?}", self.path);
    }

    fn events(&self) -> Vec<Value> {
        let text = self.kubectl.stdout();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let group = Pid::from_raw(self.kubectl.id().cast_signed()).unwrap();
        let _ = kill_process_group(group, Signal::KILL);
    }
}

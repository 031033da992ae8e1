//! A run that is stopped for a while, as by Ctrl-Z or a cluster's scheduler.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::support::hung::start_until_hung;
use crate::support::{Project, cell, eventually};

/// Its first process waits for the file `go`, and then reports a call as long as a suspension.
const WORKER: &str = "import json, os, sys, time
request = json.loads(sys.stdin.readline())
def send(event, **fields): print(json.dumps({'event': event, **fields}), flush=True)
if request['action'] == 'describe': sys.exit(send('signature', inputs=[]))
ms = 1.0
os.mkdir(request['output_folder'] + '/call-0')
if not os.path.exists('go'):
    open('pids', 'w').write(f'{os.getpid()}\\n')
    while not os.path.exists('go'): time.sleep(0.01)
    ms = 60000.0
send('loaded')
send('samples', samples_ms=[ms], load_ms=1, cpu_ms=1, peak_rss_bytes=1)
send('output', output={'items': [[{'name': 'y', 'dtype': 'float64', 'shape': [1], 'values': [1]}]]})
";

#[test]
fn a_suspension_is_no_timeout_and_no_call_that_spans_it_is_kept() {
    let project = Project::new(
        "task = 'infer'\nrun = { processes = 1, timed = 1, timeout = '4s' }\n\
         inputs.x.random = true\n\
         models.m = { backend = 'worker', command = ['python3', '-S', 'w.py'] }",
    );
    let mut run = start_until_hung(project.write("w.py", WORKER), "");
    let id = Pid::from_raw(run.id() as i32);

    kill(id, Signal::SIGSTOP).unwrap();
    eventually("runner has stopped", || project.read(&format!("/proc/{id}/stat")).contains(") T "));
    std::thread::sleep(Duration::from_millis(4200));
    project.write("go", "");
    kill(id, Signal::SIGCONT).unwrap();

    assert_eq!(run.wait().unwrap().code(), Some(0));
    assert_eq!(cell(&project.report("spec"), "m")["processes"][0]["samples_ms"], json!([1.0]));
}

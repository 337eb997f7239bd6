//! In a workflow with artifacts, each attempt has a folder of its own.

use super::{drafts, leftovers};
use crate::harness::*;

fn start() -> (Cluster, Worker) {
    let cluster = Cluster::start();
    let worker = cluster.worker("w", &["--slots", "4"]);
    (cluster, worker)
}

#[test]
fn tasks_side_by_side_neither_see_nor_disturb_each_others_files() {
    let (cluster, _worker) = start();
    let run = cluster.submit(
        "tasks:
  raw: {run: echo raw > data, artifacts: [data]}
  eu:
    needs: raw
    run: mkdir out; echo clean > data; seq 500 > out/eu; mark half; gate packed; seq 500 >> out/eu; cat data
    artifacts: [out, data]
  us: {needs: raw, run: gate half; mkdir out; seq 1000 > out/us; cat data, artifacts: [out]}
  audit: {needs: us, run: ls out; cat data; mark packed}
  load: {needs: [eu, us], run: cat out/* | wc -l; cat data}",
    );
    let status = cluster.wait(&run, "succeeded");
    let logs = ["eu", "us", "audit", "load"].map(|name| cluster.log(&run, name));
    assert_eq!(logs, ["clean\n", "raw\n", "us\nraw\n", "2000\nclean\n"]);
    assert_eq!(status["folders"], json!([]));
    until("nothing is left of the run", || {
        drafts(&cluster, "w") == 0 && !cluster.path(&format!("w/runs/{run}.attempts")).exists()
    });
}

#[test]
fn a_conflict_names_both_tasks_even_across_calls_and_items() {
    let (cluster, _worker) = start();
    cluster.apply("inner", "params: {n: x}\ntasks: {make: {run: echo $n > rows, artifacts: [rows]}}");
    let run = cluster.submit(
        "tasks:
  eu: {workflow: {name: inner, params: {n: eu}}}
  us: {run: echo us > rows, artifacts: [rows]}
  again: {run: echo us > rows, artifacts: [rows]}
  both: {needs: [eu, us], run: cat rows}
  equal: {needs: [us, again], run: cat rows}
  chosen: {needs: [eu, us], artifacts_from: [eu], run: cat rows}
  each: {foreach: [a, a], run: echo $FINBACK_TASK > a, artifacts: ['{{ item }}']}
  all: {needs: each, run: cat a}",
    );
    let status = cluster.wait(&run, "failed");
    assert_has(&task(&status, "both")["reason"], "`eu/make` and `us` pass on different versions of `rows`");
    assert_has(&task(&status, "all")["reason"], "`each[1]` and `each[2]` pass on different versions of `a`");
    assert_eq!(["equal", "chosen"].map(|name| cluster.log(&run, name)), ["us\n", "eu\n"]);
}

#[test]
fn order_and_removals_pass_into_a_called_run_and_back() {
    let (cluster, _worker) = start();
    cluster.apply(
        "inner",
        "tasks:
  left: {run: cat out/*; rm out/b, artifacts: [out]}
  right: {run: echo inner > out/c, artifacts: [out]}",
    );
    let run = cluster.submit(
        "tasks:
  first: {run: 'mkdir out; echo 1 | tee out/a out/b out/gone', artifacts: [out]}
  between: {needs: first, run: 'true'}
  second: {needs: between, run: echo 2 > out/a; rm out/gone, artifacts: [out]}
  call: {needs: second, workflow: inner, artifacts_from: [second, first]}
  beside: {needs: first, run: echo beside > out/d, artifacts: [out]}
  last: {needs: [call, beside], run: grep . out/*}",
    );
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "call"), "left | 2\nleft | 1\n");
    assert_eq!(cluster.log(&run, "last"), "out/a:2\nout/c:inner\nout/d:beside\n");
}

#[test]
fn leftovers_are_kept_and_shown_and_reach_no_other_attempt() {
    let (cluster, _worker) = start();
    let source = "tasks:
  make: {run: echo 1 > n, artifacts: [n]}
  spoil:
    needs: make
    dir: deep/down
    retries: 1
    retry_delay: 0
    run: ls $FINBACK_RUN_DIR .; echo 2 >> ../../n; touch notes; [ $FINBACK_ATTEMPT = 2 ]
  last: {needs: spoil, run: ls; cat n}";
    let run = cluster.submit(source);
    let status = cluster.wait(&run, "succeeded");
    assert!(cluster.log(&run, "spoil").starts_with(".:\n\n"));
    assert_eq!(cluster.log(&run, "last"), "n\n1\n");
    let folder = cluster.path(&format!("w/runs/{run}.attempts"));
    assert_eq!(status["folders"], json!([{"worker": "w", "path": folder}]));
    let shown = cluster.ok(&["status", &run]).stdout;
    assert_has(&shown, "its change to `n` was not passed on");
    assert_has(&shown, &folder.display().to_string());
    let kept = ["spoil.1/deep/down/notes", "spoil.1/n", "spoil.2/deep/down/notes", "spoil.2/n"];
    until("only the leftovers are there", || leftovers(&cluster, "w", &run) == kept);

    let run = cluster.submit(&format!("keep_files: 0\n{source}"));
    cluster.wait(&run, "succeeded");
    until("they are deleted", || cluster.status(&run)["folders"] == json!([]));
    assert!(!cluster.path(&format!("w/runs/{run}.attempts")).exists());
}

#[test]
fn a_folder_is_passed_on_without_copying_yet_as_if_it_were_new() {
    let (cluster, _worker) = start();
    cluster.write("code/tool", "shipped");
    let run = cluster.submit(
        "files: [code]
tasks:
  make:
    run: |
      mkdir out; echo 1 | tee out/private out/linked; ln out/linked out/second; ln out/linked $T/outside
      touch code/litter; chmod 400 out/private; chmod 500 out code .
      stat -c %i code/tool out/private > $T/before
    artifacts: [out]
  use:
    needs: make
    run: |
      stat -c %i code/tool out/private > $T/after
      echo 2 > out/second; echo 3 > $T/outside
      stat -c '%a %h %n' code/* out/*; stat -c %a out; cat out/linked",
    );
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.lines("before"), cluster.lines("after"));
    assert_eq!(
        cluster.log(&run, "use"),
        "644 1 code/tool\n644 1 out/linked\n644 1 out/private\n644 1 out/second\n755\n1\n"
    );
}

/// A folder of so many files is watched from its second attempt on, and only what the kernel names is looked at.
#[test]
fn a_large_folder_is_as_new_whatever_the_last_task_did_to_it() {
    let cluster = Cluster::start();
    let _worker = cluster.worker("w", &["--slots", "1"]);
    for number in 0..100 {
        cluster.write(&format!("code/{}/{number}", number % 2), "shipped\n");
    }
    let deeds = [
        "echo changed > code/0/0",
        "echo SHIPPED > $T/new; touch -r code/0/2 $T/new; cp -p $T/new code/0/2",
        "ln code/0/4 $T/link; echo changed > $T/link",
        "ln code/0/4 $T/kept",
        "echo changed > $T/kept",
        "chmod 700 code/0/6",
        "rm code/0/8",
        "mv code/0/10 code/1/moved",
        "mv code/0 code/was; mv code/1 code/0; mv code/was code/1",
        "chmod 700 code/1",
        "mkdir -p code/new/deep; touch code/new/deep/file",
        "rm code/0/12; ln -s ../1/1 code/0/12",
        "mv $PWD $T/away; cp -a $T/away $PWD; echo changed > $PWD/code/0/14",
    ];
    let mut source = "files: [code]\ntasks:\n  make: {run: touch made, artifacts: [made]}\n".to_owned();
    let look = "(find . -mindepth 1 -printf '%p %m %y\\n'; grep -r . .) | sort | cksum >> $T/seen";
    let mut last = "make".to_owned();
    for (number, script) in
        deeds.into_iter().chain(["true"]).flat_map(|deed| ["true", "true", deed]).enumerate()
    {
        source += &format!("  t{number}:\n    needs: {last}\n    run: |\n      {look}\n      {script}\n");
        last = format!("t{number}");
    }
    cluster.wait(&cluster.submit(&source), "succeeded");
    let seen = cluster.lines("seen");
    assert_eq!(seen, vec![seen[0].clone(); 3 * deeds.len() + 3]);
}

#[test]
fn only_the_winning_version_of_a_large_file_is_fetched_and_only_once() {
    let cluster = Cluster::start();
    let _maker = cluster.worker("a", &[]);
    let user = cluster.worker("b", &["--slots", "1"]);
    let mut source = "tasks:\n".to_owned();
    for n in 0..6 {
        let needs = if n == 0 { String::new() } else { format!("needs: t{}, ", n - 1) };
        let run = format!("head -c 2M /dev/urandom > big; touch small{n}; cksum big");
        source += &format!("  t{n}: {{{needs}on: {{worker: a}}, run: {run}, artifacts: [big, small{n}]}}\n");
    }
    source +=
        "  use: {needs: t5, on: {worker: b}, foreach: [x, y], run: cksum big; ls small* | wc -l; rm big}";
    let written = || procfs::process::Process::new(user.pid() as i32).unwrap().io().unwrap().wchar;
    let before = written();
    let run = cluster.submit(&source);
    cluster.wait(&run, "succeeded");
    assert_eq!(cluster.log(&run, "use[y]"), cluster.log(&run, "t5") + "6\n");
    // That is one download, and a copy for each item.
    assert!(written() - before < 7 << 20, "{} bytes", written() - before);
}

#[test]
fn naming_a_removed_input_passes_on_its_removal() {
    let (cluster, _worker) = start();
    for same_worker in [false, true] {
        let run = cluster.submit(&format!(
            "same_worker: {same_worker}
tasks:
  make: {{run: touch kept lock a.tmp, artifacts: ['*']}}
  tidy: {{needs: make, run: rm lock a.tmp, artifacts: [lock, '*.tmp']}}
  last: {{needs: tidy, run: ls}}"
        ));
        cluster.wait(&run, "succeeded");
        assert_eq!(cluster.log(&run, "last"), "kept\n");
    }
}

#[test]
fn a_wait_for_a_file_that_cannot_arrive_fails_at_once() {
    let (cluster, _worker) = start();
    cluster.write("in/ready", "");
    let root = cluster.root().display().to_string();
    let source = format!(
        "tasks:
  make: {{run: touch x, artifacts: [x]}}
  relative: {{wait_for_file: in/ready}}
  absolute: {{wait_for_file: '{root}/in/ready'}}
  elsewhere: {{wait_for_file: in/ready, dir: '{root}'}}"
    );
    let status = cluster.wait(&cluster.submit(&source), "failed");
    assert_has(&task(&status, "relative")["reason"], "give `wait_for_file` an absolute path or `dir`");
    for name in ["absolute", "elsewhere"] {
        assert_eq!(task(&status, name)["state"], "succeeded");
    }
    cluster.write("job.yaml", source);
    cluster.ok(&["run", "job.yaml"]);
}

//! Tests of reading and checking workflow files.

#![allow(clippy::unwrap_used)]

use finback_workflow::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::time::Duration;

fn good(source: &str) -> Workflow {
    parse(source, "file", &[]).unwrap()
}

fn problems(source: &str) -> Vec<String> {
    parse(source, "file", &[]).unwrap_err().iter().map(ToString::to_string).collect()
}

fn variables(pairs: &[(&str, &str)]) -> Variables {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

const FULL: &str = r#"name: nightly
params: {region: eu, day: }
x-slow: &slow {timeout: 1h30m, retries: 9}
defaults:
  shell: sh -e
  env: {MODE: batch}
  on: {zone: db}
  retries: 2
tasks:
  extract:
    <<: *slow
    retries: 3
    run: |
      #!/usr/bin/env python3
      print("hi")
  load:
    needs: extract
    on: {}
    env: {TARGET: "{{ '{{' }}{{params.region}}}"}
    run: [load.py, --day, 007]
"#;

#[test]
fn defaults_merges_and_overrides_apply() {
    let workflow = good(FULL);
    let extract = workflow.settings_of(TaskIndex(0));
    let load = workflow.settings_of(TaskIndex(1));
    assert_eq!((extract.retries, extract.timeout), (3, Some(Duration::from_secs(5400))));
    assert_eq!(extract.shell, None, "a #! line beats the default shell");
    assert_eq!(extract.on, variables(&[("zone", "db")]));
    assert_eq!((load.retries, load.timeout, load.on.len()), (2, None, 0));
    assert_eq!(*workflow.tasks[1].needs, [TaskIndex(0)]);
    assert_eq!(workflow.tasks[1].action.headline(), "load.py --day 007");
    assert_eq!(
        serde_json::from_str::<Workflow>(&serde_json::to_string(&workflow).unwrap()).unwrap(),
        workflow
    );
}

#[test]
fn files_as_editors_save_them_mean_the_same() {
    for saved in [
        FULL.replace('\n', "\r\n"),
        format!("\u{feff}{FULL}"),
        format!("---\n{FULL}---\n"),
        format!("\n{FULL}\n\n"),
    ] {
        assert_eq!(good(&saved), good(FULL), "{saved:?}");
    }
}

#[test]
fn scalars_stay_as_typed() {
    let workflow = good(
        "tasks:\n  010:\n    run: true\n    env: {A: no, B: 007, C: 1.10, D: , E: ~, F: 1e3}\n  汇总: {run: x, needs: [010]}",
    );
    let typed = variables(&[("A", "no"), ("B", "007"), ("C", "1.10"), ("D", ""), ("E", "~"), ("F", "1e3")]);
    assert!(workflow.settings[0].env.values().map(|value| value.source()).eq(typed.values()));
    assert_eq!(
        (&*workflow.name.local, &*workflow.tasks[0].name, &*workflow.tasks[1].name),
        ("file", "010", "汇总")
    );
}

#[test]
fn every_problem_is_reported_with_its_place() {
    let source = "\
tasks:
  a: {run: x, neds: [b]}
  b: {run: x, needs: [c, extrct]}
  c: {run: x, needs: b, timeout: 30}
  a: {run: x}
  extract: {command: x}
env: {}
";
    assert_eq!(
        problems(source),
        [
            "2:15: unknown key `neds` (did you mean `needs`?)",
            "3:3: dependency cycle: `b` needs `c` needs `b` (remove one of these `needs`)",
            "3:26: missing dependency: no task is named `extrct` (did you mean `extract`?)",
            "4:34: `30` has no unit: write 30s for seconds or 30m for minutes",
            "5:3: duplicate task `a` (it is also on line 2; rename or remove one)",
            "6:13: unknown key `command` (did you mean `run`?)",
            "7:1: unknown key `env` (put it under `defaults`, or under a task)",
        ]
    );
}

#[test]
fn slips_that_would_change_the_meaning_are_refused() {
    for (task, expected) in [
        ("run: ! grep x f", "3:10: YAML reads a leading `!`"),
        ("run: [ -f x ]", "3:10: `-f x` is not a program's name"),
        ("run:\n      - echo a\n      - echo b", "4:7: `echo a` is not a program's name"),
        ("run:\n      echo a\n      echo b", "4:7: YAML would join these lines"),
        ("run: echo a: b", "3:16: invalid YAML"),
        ("run:", "3:5: `run` is empty"),
        ("retries: 1", "2:3: task `t` has no `run`"),
        ("run: x\n    env: {PATH: /opt:$PATH}", "4:17: `$PATH` would stay as it is"),
        ("run: x\n    env: {A: '$HOME/data'}", "4:14: `$HOME` would stay as it is"),
        ("run: x\n    dir: $(date +%F)", "4:10: `$(…)` would stay as it is"),
        ("run: x\n    env: {A: '${{ date }}'}", "4:14: an expression has no `$`"),
        ("run: echo {{ date }}", "3:10: `{{ date }}` would stay as it is"),
        ("run: [echo, '{{ds}}']", "3:17: `{{ds}}` would stay as it is"),
        (
            "run: x\n    needs: u\n    if: tasks.u.state == 'success'\n  u: {run: x}",
            "5:9: in the expression: no task ends as `success`",
        ),
        (
            "run: x\n    needs: u\n    artifacts_from: u\n  u: {run: x}",
            "2:3: `artifacts_from` names `u`, which has no",
        ),
        ("run: x\n    on: {worker: [a, b]}", "4:18: a label has one value"),
        ("run: x\ntriggers: {after: a, per: day}", "4:22: unknown key `per`"),
        ("run: x\ntriggers: {after: file}", "4:12: a workflow that runs after itself"),
        ("run: x\ntriggers: {schedule: '@daily'}", "4:12: a schedule is no trigger"),
        ("run: x\ntriggers: {webhook: '{{ secrets.A }}'}", "4:21: this is not the name of a secret"),
        (
            "run: x\ntriggers: {webhook: {secret: A, if: file.size}}",
            "4:37: a trigger's expressions know only of its event",
        ),
        ("run: x\ntriggers: {file: in/*.csv}", "4:18: `in/*.csv` is not an absolute path"),
        ("run: x\ntriggers: {file: /in/}", "4:18: `/in/` is a folder"),
        ("run: x\nconcurrency: {key: deploy}", "4:20: this key is the same for all"),
        ("run: x\ndeadline: {at: 6pm}", "4:16: `6pm` is neither a time of day"),
        ("run: x\ndeadline: 06:00", "4:11: a time of day goes under `at`"),
        ("run: x\ntriggers: {file: '/in/*.{a,b}'}", "4:18: `/in/*.{a,b}` has a choice in braces"),
        ("run: x\nschedule: ['@daily', '@daily']", "4:22: this schedule is listed twice"),
        ("run: x\n    env: {A: {{ params.a }}}", "4:14: `A` must be text"),
        ("run: x\n    env: {A: '{{ params.a }}'}", "4:14: in the expression: `params.a` is unknown"),
        ("run: x\n    env: {FINBACK_RUN: x}", "4:11: names that start with `FINBACK_`"),
        ("run: x\n    env: {a-b: x}", "4:11: `a-b` cannot be the name"),
        ("run: x\n    needs: t", "2:3: dependency cycle: `t` needs `t`"),
        ("run: x\n    on_lost: retry", "4:5: a task without retries never starts twice"),
        ("run: x\n    timeout: 0", "4:14: `timeout` cannot be zero"),
        ("run: x\n    delay: -5s", "4:12: `-5s` is not a duration"),
        ("run: [x]\n    shell: sh", "4:5: `shell` has no effect"),
        ("run: x\n    approval: y", "4:5: a task does one thing"),
        ("run: x\n    when: always", "4:5: `when` looks at a task's `needs`"),
        ("run: x\n    parallel: 2", "4:5: `parallel` limits the items"),
        ("run: x\n    memory: 512", "4:13: `memory` is a size"),
        ("run: x\n    if: item", "4:9: there is no `item` here"),
        ("run: x\n    if: secrets.A", "4:9: a secret cannot stand here"),
        ("run: x\n    if: tasks.u.state == 'failed'\n  u: {run: x}", "4:9: `u` may not have ended"),
        ("run: x\n    foreach: [a]\n  t[a]: {run: x}", "5:3: `t[a]` could be the name"),
        ("run: x\n    foreach: [a]\n    artifacts: [out]", "5:5: each item needs artifacts of its own"),
        ("approval: x\n    pool: p", "4:5: `pool` has no effect"),
        ("run: x\nschedule: 0 0 30 2 *", "4:1: this schedule never fires"),
        (
            "run: x\nschedule: {every: 1h, timezone: Berlin}",
            "4:33: there is no time zone `Berlin`; did you mean `Europe/Berlin`?",
        ),
        ("run: x\nschedule: '@daily'\nparams: {p: }", "4:1: a schedule has no value for the parameter `p`"),
        ("run: x\nalerts: {email: ops}", "4:17: `ops` is not one e-mail address"),
        ("run: x\n---\ntasks: {}", "5:1: a second YAML document"),
    ] {
        let found = problems(&format!("tasks:\n  t:\n    {task}\n"));
        assert!(found.len() == 1 && found[0].starts_with(expected), "{task:?} gave {found:?}");
    }
    assert!(problems("tasks:\n\tt: {run: x}")[0].contains("not tabs"));
    assert!(problems("# nothing")[0].contains("empty"));
    assert!(problems("name: x")[0].contains("no tasks"));
}

#[test]
fn braces_and_dollars_that_mean_something_else_pass() {
    let workflow = good(
        r#"tasks:
  go: {run: "docker inspect -f '{{.State}} {{json .}}'", shell: bash}
  meant: {run: "sed 's/{{ date }}/x/'", verbatim: true, shell: /bin/sh}
  lax: {run: x, shell: [bash, +e], env: {A: "$2b$12$aB", B: "5$ $filter $.a", C: "{{ '$' }}HOME"}}"#,
    );
    let shells: Vec<_> = workflow.settings.iter().map(|it| it.shell.as_ref().unwrap().join(" ")).collect();
    assert_eq!(shells, ["bash -e -o pipefail", "/bin/sh -e", "bash +e"]);
}

#[test]
fn limits_are_named() {
    let levels: String =
        (1..12).map(|n| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    assert!(
        problems(&format!("x-0: &a0 lol\n{levels}"))[0].contains("aliases expand past the limit of 256 MiB")
    );
    assert!(problems(&format!("x-a: {}{}", "[".repeat(50), "]".repeat(50)))[0].contains("limit of 32"));
    assert!(problems(&format!("tasks: {{{}: {{run: x}}}}", "n".repeat(256)))[0].contains("limit of 255"));
    assert!(problems(&format!("tasks:\n t:\n  run: {}", "x".repeat(2 << 20)))[0].contains("limit of 1 MiB"));
    let sum = "1+".repeat(60_000);
    assert!(
        problems(&format!("tasks: {{t: {{run: x, dir: '{{{{ {sum}1 }}}}'}}}}"))[0].contains("limit of 200")
    );
    let many: String = (0..500).map(|n| format!(" t{n}: {{rn: x}}\n")).collect();
    assert_eq!(problems(&format!("tasks:\n{many}")).len(), limits::PROBLEMS);
}

#[test]
fn a_chain_of_100_000_needs_no_deep_stack() {
    let chain: String = (1..100_000).map(|n| format!(" t{n}: {{run: x, needs: t{}}}\n", n - 1)).collect();
    let workflow = good(&format!("tasks:\n t0: {{run: x}}\n{chain}"));
    assert_eq!((workflow.tasks.len(), workflow.settings.len()), (100_000, 1));
    assert!(problems(&format!("tasks:\n t0: {{run: x, needs: t99999}}\n{chain}"))[0].contains("99990 more"));
}

#[test]
fn only_declared_parameters_are_taken() {
    let bind = |given: &[_]| good(FULL).bind(&variables(given));
    assert_eq!(bind(&[("day", "{{ 1 + 1 }}")]), Ok(variables(&[("day", "{{ 1 + 1 }}"), ("region", "eu")])));
    assert_eq!(bind(&[]), Err(BindError::Missing("day".into())));
    assert!(bind(&[("regoin", "")]).unwrap_err().to_string().contains("did you mean `region`?"));
    assert!(bind(&[("day", "\0")]).unwrap_err().to_string().contains("NUL"));
}

#[test]
fn whole_days_follow_the_calendar_and_shorter_intervals_the_clock() {
    let firings = |every: &str| {
        let schedule = good(&format!(
            "schedule: {{every: {every}, timezone: Australia/Sydney}}\ntasks: {{t: {{run: x}}}}"
        ))
        .schedules;
        let calendar = schedule[0].calendar().unwrap();
        calendar
            .firings_after("2026-04-04T12:00:00+11:00".parse().unwrap())
            .take(2)
            .map(|time| calendar.show(time))
            .collect::<Vec<_>>()
    };
    assert_eq!(firings("1d"), ["2026-04-05T00:00:00+11:00", "2026-04-06T00:00:00+10:00"]);
    assert_eq!(firings("1w"), ["2026-04-06T00:00:00+10:00", "2026-04-13T00:00:00+10:00"]);
    assert_eq!(firings("12h"), ["2026-04-05T00:00:00+11:00", "2026-04-05T11:00:00+10:00"]);
}

#[test]
fn durations_and_back_off() {
    for (text, shown) in [
        ("500ms", "500ms"),
        ("1.5s", "1.5s"),
        ("90 seconds", "1m30s"),
        ("1h 30m", "1h30m"),
        ("2d", "2d"),
        ("0", "0ms"),
    ] {
        assert_eq!(format_duration(parse_duration(text).unwrap()), shown);
    }
    let pauses = [1, 2, 3, 1000].map(|failures| Settings::default().pause_after(failures).as_secs());
    assert_eq!(pauses, [1, 2, 4, 300]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn a_graph_is_accepted_exactly_when_it_has_no_cycle(edges in prop::collection::vec((0..7usize, 0..7usize), 0..9)) {
        let mut reaches = [[false; 7]; 7];
        for &(from, to) in &edges {
            reaches[from][to] = true;
        }
        for (via, from, to) in (0..343).map(|n| (n / 49, n / 7 % 7, n % 7)) {
            reaches[from][to] |= reaches[from][via] && reaches[via][to];
        }
        let tasks = (0..7).map(|task| {
            let needs: String = edges.iter().filter(|edge| edge.0 == task).map(|edge| format!("t{},", edge.1)).collect();
            format!(" t{task}: {{run: x, needs: [{needs}]}}\n")
        });
        match parse(&format!("tasks:\n{}", tasks.collect::<String>()), "file", &[]) {
            Err(problems) => prop_assert!(problems.iter().all(|p| reaches[p.at.line as usize - 2][p.at.line as usize - 2])),
            Ok(workflow) => {
                let graph = Graph::new(&workflow.tasks);
                let place = |task| graph.order().iter().position(|t| t.get() == task).unwrap();
                prop_assert!(edges.iter().all(|&(from, to)| place(to) < place(from)));
            }
        }
    }

    #[test]
    fn a_damaged_file_gives_a_workflow_or_problems_within_it(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4usize, "[-:{}\\[\\]&*!|>'\"#,\n\t é0]{0,3}"), 1..5),
    ) {
        let mut chars: Vec<char> = FULL.chars().collect();
        for (at, removed, inserted) in edits {
            let at = at.index(chars.len());
            chars.splice(at..(at + removed).min(chars.len()), inserted.chars());
        }
        let source: String = chars.into_iter().collect();
        match parse(&source, "file", &[]) {
            Ok(workflow) => prop_assert_eq!(Graph::new(&workflow.tasks).order().len(), workflow.tasks.len()),
            Err(problems) => {
                prop_assert!(!problems.is_empty());
                prop_assert!(problems.iter().all(|problem| problem.at.line as usize <= source.lines().count() + 1));
            }
        }
    }
}

#[test]
fn a_task_may_name_any_task_above_it_however_far() {
    let mut source = String::from("tasks:\n");
    for task in 0..20_000 {
        let needs = if task == 0 { String::new() } else { format!("needs: t{}, ", task - 1) };
        let condition =
            if task < 2 { String::new() } else { format!("if: tasks.t{}.state == 'failed', ", task / 2 - 1) };
        source += &format!("  t{task}: {{{needs}{condition}run: x}}\n");
    }
    assert_eq!(good(&source).tasks.len(), 20_000);
    source += "  aside: {needs: t7, if: tasks.t8.state == 'failed', run: x}\n";
    assert!(matches!(&problems(&source)[..], [only] if only.contains("`t8` may not have ended")));
}

#[test]
fn a_wait_for_a_run_has_one_way_of_choosing_firings() {
    let awaited = |keys: &str| match good(&format!("tasks: {{t: {{wait_for_run: {{workflow: w, {keys}}}}}}}"))
        .tasks
        .remove(0)
        .action
    {
        Action::WaitForRun(wait) => wait.awaited,
        other => panic!("{other:?}"),
    };
    assert_eq!(awaited("whole: false, any: no"), Awaited::SoFar);
    assert_eq!(awaited("whole: true, any: false"), Awaited::WholeDay);
    assert!(matches!(awaited("at: 05:00"), Awaited::Firing(time) if time.source() == "05:00"));
    let found = problems("tasks: {t: {wait_for_run: {workflow: w, at: 05:00, any: true}}}");
    assert!(matches!(&found[..], [only] if only.contains("rule each other out")));
}

#[test]
fn python_images_and_caching_are_checked() {
    for (keys, expected) in [
        ("function: model.py:train", "not a module and a function"),
        ("function: train", "not a module and a function"),
        ("run: x, args: [1]", "only a `function` has `args`"),
        ("run: x, python: {packages: [numpy>=2, <3]}", "put quotes around one that has a comma"),
        ("run: x, python: {packages: [--index-url=x]}", "is not a package"),
        ("run: x, python: {version: 2.7}", "from 3.9 on"),
        ("run: x, python: {preload: [scikit-learn]}", "as `import` takes it"),
        ("run: x, python: {requirements: ../r.txt}", "inside the workflow's folder"),
        ("run: x, python: {project: ., packages: [six]}", "names its own packages"),
        ("run: x, python: {version: 3.12}, image: box", "no effect in an `image`"),
        ("run: x, image: --privileged", "not the name of an image"),
        ("run: x, image: 'dir:/etc'", "not the name of an image"),
        ("run: x, cache: true", "`cache` needs `inputs` here"),
        ("run: x, cache: {inputs: [], ignore: [env]}", "only `time` can be ignored"),
        ("run: x, cache: {inputs: []}, every_worker: true", "cannot be cached"),
        ("function: m:f, args: {a: [False]}", "would get `False` as a string"),
        ("function: m:f, args: [None]", "would get `None` as a string"),
        ("function: m:f, matrix: {rate: [.5]}", "would get `.5` as a string"),
        ("function: m:f, foreach: [1_000]", "would get `1_000` as a string"),
        ("run: x, foreach: [a], artifacts_on_failure: log", "each needs `artifacts_on_failure` of its own"),
    ] {
        let found = problems(&format!("tasks:\n  t: {{{keys}}}")).join("\n");
        assert!(found.contains(expected), "{keys}: {found}");
    }
}

#[test]
fn a_task_s_own_runtime_beats_the_default_one() {
    let workflow = good(
        "defaults: {image: box, python: {version: 3.10}}
tasks: {a: {run: x}, b: {run: x, python: {packages: six}}, c: {run: x, image: none}}",
    );
    let runtime = |index| {
        let settings = workflow.settings_of(TaskIndex(index));
        (
            settings.image.is_some(),
            settings.python.as_ref().map(|python| python.environment.version.as_deref()),
        )
    };
    assert_eq!([0, 1, 2].map(runtime), [(true, None), (false, Some(None)), (false, Some(Some("3.10")))]);
}

#[test]
fn a_typed_parameter_has_one_spelling_or_is_refused() {
    let bind = |rule: &str, value: &str| {
        let workflow = good(&format!("params: {{p: {{{rule}}}}}\ntasks: {{t: {{run: x}}}}"));
        workflow
            .bind(&variables(&[("p", value)]))
            .map_or_else(|error| error.to_string(), |bound| bound["p"].clone())
    };
    for (rule, value, expected) in [
        ("type: integer", " 007", "7"),
        ("type: integer", "1.5", "must be a whole number, not `1.5`"),
        ("type: number", ".5", "0.5"),
        ("type: number", "nan", "must be a number such as 0.5, not `nan`"),
        ("type: boolean", "Yes", "true"),
        ("type: date", "2026-02-30", "must be a date such as 2026-03-01, not `2026-02-30`"),
        ("type: json", "[1,", "must be JSON, not `[1,`"),
        ("type: integer, choices: [1, 2]", "02", "2"),
        ("choices: [eu, us]", "EU", "must be one of eu, us; not `EU`"),
    ] {
        assert!(bind(rule, value).ends_with(expected), "{}", bind(rule, value));
    }
}

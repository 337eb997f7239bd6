//! Python functions, cached tasks and containers, beside their peers and their floors.

use crate::figures::*;
use crate::harness::*;
use crate::throughput::two_by_two;

const ROUNDS: usize = 7;
const WIDE: usize = 2000;
const LONG: usize = 200;

/// The same work as the baselines do.
const WORK: &str = "import importlib
def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
def work(module, _previous=None):
    importlib.import_module(module)
    return fibonacci(10)
";

/// Has `wide.yaml` and `long.yaml`, whose tasks import this module.
fn cluster_for(module: &str) -> ([Worker; 2], Cluster) {
    let mut cluster = Cluster::prepare(&[]);
    cluster.sandbox.use_python();
    cluster.write("work.py", WORK);
    let head =
        format!("files: [work.py]\ndefaults: {{python: {{packages: [pandas], preload: [{module}]}}}}\n");
    let call = format!("{{function: 'work:work', args: [{module}]}}");
    cluster.write("wide.yaml", head.clone() + &many(WIDE, &call));
    let hop = |n: usize| {
        let args = format!("[{module}, '{{{{ tasks.t{n}.result }}}}']");
        format!("  t{}: {{needs: t{n}, function: 'work:work', args: {args}}}\n", n + 1)
    };
    cluster.write("long.yaml", head + &many(1, &call) + &String::from_iter((0..LONG - 1).map(hop)));
    let setup = two_by_two(cluster);
    time_run(&setup.1, "wide.yaml", WIDE);
    setup
}

/// The rate of the fan-out, and the milliseconds of a hop.
fn baseline(cluster: &Cluster, system: &str, module: &str, count: usize) -> [f64; 2] {
    let mut command = cluster.program("python3");
    command.arg(shared("peers/python_baselines.py")).args([system, "--import", module]);
    command.args(["--count", &count.to_string(), "--chain", &count.min(LONG).to_string()]);
    let figures: Value = serde_json::from_str(time(&mut command).1.lines().next_back().unwrap()).unwrap();
    ["tasks_per_second", "ms_per_hop"].map(|name| figures[name].as_f64().unwrap())
}

/// Each peer comes with the number of tasks that it is given.
fn compare(module: &str, peers: &[(&str, usize)]) {
    let (_workers, cluster) = &cluster_for(module);
    let mut ours = [Series::default(), Series::default()];
    let mut theirs = vec![ours.clone(); peers.len()];
    for _ in 0..rounds(ROUNDS) {
        ours[0].0.push(WIDE as f64 / time_run(cluster, "wide.yaml", WIDE));
        ours[1].0.push(time_run(cluster, "long.yaml", LONG) * 1000.0 / LONG as f64);
        for (&(system, count), series) in peers.iter().zip(&mut theirs) {
            for (series, value) in series.iter_mut().zip(baseline(cluster, system, module, count)) {
                series.0.push(value);
            }
        }
    }
    for (kind, (what, unit)) in [("fan-out", "tasks/s"), ("a hop", "ms")].into_iter().enumerate() {
        ours[kind].print(&format!("Finback, {what}"), unit);
        for ((system, _), series) in peers.iter().zip(&theirs) {
            series[kind].print(&format!("{system}, {what}"), unit);
            ours[kind].over(&series[kind]).print(&format!("  Finback / {system}"), "x");
        }
    }
}

pub fn functions() {
    compare("json", &[("fork", WIDE), ("dask", WIDE), ("prefect", 400)]);
}

pub fn pandas() {
    compare("pandas", &[("fork", WIDE), ("cold", 8)]);
}

pub fn cached() {
    const TASKS: usize = 10_000;
    let (_workers, cluster) = &two_by_two(Cluster::prepare(&[]));
    cluster.write("plain.yaml", many(TASKS, "{run: [/bin/true]}"));
    cluster.write("cached.yaml", many(TASKS, "{run: [/bin/true], cache: {inputs: [], ignore: [time]}}"));
    time_run(cluster, "cached.yaml", TASKS);
    let reuse = || {
        let (seconds, run) = time(&mut cluster.command(&["submit", "cached.yaml", "--wait"]));
        assert_eq!(attempted(&cluster.status(&run)), [""; 0]);
        seconds
    };
    let [ours, plain, xargs] = interleave(
        ROUNDS,
        [&reuse, &|| time_run(cluster, "plain.yaml", TASKS), &|| time_xargs(cluster, TASKS, 4)],
    );
    ours.print("10,000 cached tasks", "s");
    ours.over(&plain).print("  / the same without `cache`", "x");
    ours.over(&xargs).print("  / xargs -P4 -n1 /bin/true", "x");
}

pub fn containers() {
    const TASKS: usize = 20;
    let mut cluster = Cluster::prepare(&[]);
    let podman = Podman::for_sandbox(&mut cluster.sandbox);
    let (_workers, cluster) = &two_by_two(cluster);
    let task = format!("{{foreach: range({TASKS}), parallel: 1, image: localhost/box, run: [/bin/true]}}");
    cluster.write("w.yaml", many(1, &task));
    let each = |seconds| seconds * 1000.0 / TASKS as f64;
    let bare =
        |_| time(&mut podman.command(&["run", "--rm", "--network=host", "localhost/box", "/bin/true"])).0;
    let [ours, bare] = interleave(
        ROUNDS,
        [&|| each(time_run(cluster, "w.yaml", TASKS)), &|| each((0..TASKS).map(bare).sum())],
    );
    ours.print("a container task", "ms");
    bare.print("podman run", "ms");
    ours.over(&bare).print("Finback / podman run", "x");
}

//! Applying a repository: pruning, the ignore file, commits, tags and variables.

use super::*;

const JOB: &str = "tasks: {t: {run: x}}";

fn names(cluster: &Cluster, options: &[&str]) -> String {
    let all = cluster.json(&[&["workflows"], options].concat());
    let names: Vec<_> = all.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect();
    names.join(" ")
}

fn shell(cluster: &Cluster, script: &str) -> String {
    cluster.launch(cluster.program("sh").args(["-ec", script])).finish().exits(0).stdout
}

#[test]
fn pruning_removes_only_what_the_same_folder_had() {
    let cluster = Cluster::start();
    for file in ["jobs/a.yaml", "jobs/b.yaml", "jobs/deep/c.yaml", "jobs2/d.yaml"] {
        cluster.write(file, JOB);
    }
    cluster.write("jobs/compose.yaml", "services: {}");
    cluster.write("jobs/.finbackignore", "\u{feff}compose.yaml\r\n");
    cluster.apply("by-hand", JOB);
    cluster.ok(&["apply", "jobs", "jobs2"]);
    shell(&cluster, "rm jobs/b.yaml jobs2/d.yaml; mv jobs/deep/c.yaml jobs; mkdir empty");

    cluster.write("jobs/a.yaml", "tasks: {t: {rn: x}}");
    for folder in ["jobs", "jobs2", "empty", "jbos"] {
        assert_ne!(cluster.run(&["apply", folder, "--prune"]).code, 0, "{folder}");
    }
    // A file that another workflow ships need not be a workflow, so a slip in it is no error of its own.
    cluster.write("jobs/a.yaml", format!("files: ['*']\n{JOB}"));
    cluster.write("jobs/b.yaml", "tasks: {t: {rn: x}}");
    assert_has(cluster.run(&["apply", "jobs", "--prune"]).exits(2).stderr, "b.yaml, which is still there");
    shell(&cluster, "rm jobs/b.yaml");
    cluster.write("jobs/a.yaml", JOB);
    assert_has(cluster.ok(&["apply", "jobs", "--prune", "--dry-run"]).stdout, "pruned    b;");
    assert_eq!(names(&cluster, &[]), "a b by-hand c d");
    cluster.ok(&["apply", "jobs", "--prune"]);
    assert_eq!(names(&cluster, &[]), "a by-hand c d");
}

#[test]
#[ignore = "needs Git"]
fn clones_are_one_source_and_versions_have_their_commit() {
    let cluster = Cluster::start();
    for file in ["one/jobs/a.yaml", "one/jobs/b.yaml", "other/jobs/c.yaml"] {
        cluster.write(file, JOB);
    }
    let commit = shell(
        &cluster,
        "git config --global user.name test; git config --global user.email test@example.org
        for name in one other; do (cd $name; git init -q; git add .; git commit -qm x; git remote add origin git@git.example:$name.git); done
        cp -r one clone; cd clone; git remote set-url origin https://ci:hunter22@git.example/one
        sed -i s/x/y/ jobs/a.yaml; git rm -q jobs/b.yaml; git commit -qam y; git rev-parse HEAD",
    );
    cluster.ok(&["apply", "one/jobs", "other/jobs"]);
    let token = cluster.member("ci", "operator");
    cluster.run_as(&token, &["apply", "clone/jobs", "--prune"]).exits(0);
    assert_eq!(names(&cluster, &[]), "a c");
    let version = &cluster.get("workflows/a/versions")[0];
    assert_eq!((&version["commit"], &version["by"]), (&json!(commit.trim()), &json!("ci")));
    assert!(!cluster.get("workflows/a").to_string().contains("hunter22"));
}

#[test]
fn two_projects_take_the_same_files() {
    let mut cluster = with_projects(&["dev"]);
    cluster.write("jobs/other.yaml", JOB);
    cluster.write(
        "jobs/load.yaml",
        "tags: [nightly, sales]\nowner: data\nparams: {bucket: live}\nschedule: '@daily'\ntasks: {t: {run: x, if: 'false'}}",
    );
    cluster.ok(&["apply", "jobs"]);
    cluster.enter("dev");
    cluster.ok(&["project", "set", "dev", "--triggers", "off"]);
    cluster.ok(&["variable", "set", "bucket", "scratch"]);
    cluster.ok(&["apply", "jobs"]);
    cluster.kill_master();
    cluster.start_master();

    for (project, bucket, fires) in [("dev", "scratch", false), ("default", "live", true)] {
        cluster.enter(project);
        let run = cluster.start_run("load", &[]);
        assert_eq!(cluster.wait(&run, "succeeded")["params"], json!({"bucket": bucket}));
        assert_eq!(cluster.json(&["show", "load"])["schedule"]["next"] != json!([]), fires);
    }
    assert_eq!(names(&cluster, &["--tag", "sales", "--owner", "data"]), "load");
    assert_eq!(names(&cluster, &["--tag", "hourly"]), "");
}

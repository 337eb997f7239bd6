//! Checks where and as whom a project's tasks run, and how many at once.

use super::Checker;
use crate::disk::Disk;
use crate::projects::served_by;
use finback_wire::Assignment;
use finback_workflow::Project;

impl Checker {
    pub(super) fn check_walls(
        &mut self,
        machine: usize,
        project: &Project,
        assignment: &Assignment,
        disk: &Disk,
    ) {
        let Some(record) = disk.store.projects.get(project) else { return };
        let id = assignment.id;
        let served = served_by(machine);
        assert!(served.includes(project), "{id} runs on another project's worker");
        let user = (!served.is_for_one()).then(|| project.as_str());
        assert_eq!(assignment.user.as_deref(), user, "{id} runs as the wrong user");

        let alive = self.executions.iter().filter(|(_, it)| it.is_alive && !it.unsupervised);
        let others = alive.filter(|(_, it)| it.project == *project).count();
        if let Some(cap) = record.max_tasks {
            assert!(others < cap as usize, "{id} is beyond its project's cap");
            self.count("starts under a cap");
        }
    }
}

//! Reusing an earlier success in place of an attempt, and leaving one for later runs.

use super::Run;
use crate::lookups::FoundEntries;
use crate::secrets::Secrets;
use crate::{
    CacheEntry, CacheKey, CacheMiss, CacheUse, KeyPart, MissReason, Now, Reason, ResolvedBy, TaskId, Verdict,
};
use finback_core::DiskState;
use finback_wire::DiskCheck;

impl Run {
    /// Whether the store must be asked before the task is queued.
    pub(super) fn needs_lookup(&self, id: TaskId) -> bool {
        let settings = self.plan.settings(id.task);
        if settings.cache.is_none() && settings.python.is_none() {
            return false;
        }
        match self.missing_pin(id) {
            Some(_) => self.pin_to_look_up(id).is_some(),
            None => {
                settings.cache.is_some() && self.task_record(id).is_none_or(|record| record.cache.is_none())
            }
        }
    }

    pub(crate) fn awaits_lookup(&self, id: TaskId) -> bool {
        self.is_due(id) && !self.must_open(id) && self.plan.task(id.task).action.needs_worker()
    }

    /// What to ask the store for. If there is nothing, the task goes on.
    pub(crate) fn key_to_look_up(&mut self, id: TaskId, secrets: &Secrets, now: Now) -> Option<CacheKey> {
        if let Some(pin) = self.pin_to_look_up(id) {
            return Some(pin.in_cache());
        }
        if self.needs_lookup(id) {
            let reason = match self.cache_key(id, secrets) {
                _ if self.plan.spec.cache.is_off => MissReason::NoCache,
                Ok((key, _)) => return Some(key),
                Err(reason) => reason,
            };
            self.set_cache(id, CacheUse::miss(reason));
        }
        self.recompute_and_propagate(id, now);
        None
    }

    /// Takes the store's answer. If the task's key has changed since it was `asked` for, it asks again.
    pub(crate) fn looked_up(
        &mut self,
        id: TaskId,
        asked: &CacheKey,
        found: &FoundEntries,
        has_room: bool,
        secrets: &Secrets,
        now: Now,
    ) {
        let entry = found.by_digest.get(&asked.digest);
        if let Some(pin) = self.pin_to_look_up(id).filter(|pin| pin.digest == asked.digest) {
            self.pin_looked_up(id, pin, entry);
        } else if !asked.parts.is_empty()
            && self.needs_lookup(id)
            && let Ok((key, disk_check)) = self.cache_key(id, secrets)
            && key == *asked
        {
            match entry
                .ok_or_else(|| why_not_found(&key, found))
                .and_then(|it| self.check_entry(id, it, found, now))
            {
                Ok(_) if !has_room => {
                    self.set_cache(id, CacheUse::miss(MissReason::Doubt("the master is full".into())));
                }
                Ok(entry) if disk_check.is_none() => return self.reuse(id, entry.clone(), now),
                Ok(entry) => {
                    let miss = CacheMiss {
                        reason: MissReason::DiskDiffers,
                        key: None,
                        needs_check: false,
                        candidate: Some(entry.clone()),
                    };
                    self.set_cache(id, CacheUse::Miss(Box::new(miss)));
                }
                Err(reason) => self.set_cache(id, CacheUse::miss(reason)),
            }
        }
        self.recompute_and_propagate(id, now);
    }

    fn check_entry<'a>(
        &self,
        id: TaskId,
        entry: &'a CacheEntry,
        found: &FoundEntries,
        now: Now,
    ) -> Result<&'a CacheEntry, MissReason> {
        let max_age = self.plan.settings(id.task).cache.as_ref().and_then(|caching| caching.max_age);
        if max_age.is_some_and(|limit| now.since(entry.at) > limit) {
            return Err(MissReason::TooOld);
        }
        if entry.artifacts.is_some_and(|blob| found.missing_blobs.contains(&blob)) {
            return Err(MissReason::ArtifactsGone);
        }
        Ok(entry)
    }

    /// Notes the key of the attempt that is being dispatched, and returns what its worker must check.
    pub(super) fn note_cache_key(&mut self, id: TaskId, secrets: &Secrets) -> Option<Box<DiskCheck>> {
        let mut miss = self.take_miss(id)?;
        let (key, mut disk_check) = match self.cache_key(id, secrets) {
            Ok((key, disk_check)) => (Some(key), disk_check),
            Err(_) => (None, None),
        };
        miss.candidate.take_if(|candidate| Some(&candidate.key) != key.as_ref());
        miss.key = key;
        if let Some(disk_check) = &mut disk_check {
            disk_check.unchanged = miss.candidate.as_ref().and_then(|candidate| candidate.disk);
        }
        let needs_check = disk_check.is_some();
        self.set_cache(id, CacheUse::Miss(Box::new(CacheMiss { needs_check, ..miss })));
        disk_check.map(Box::new)
    }

    /// The worker has found the folder as the candidate has left it.
    pub(super) fn reuse_candidate(&mut self, id: TaskId, now: Now) {
        match self.take_miss(id).and_then(|miss| miss.candidate) {
            Some(entry) if !self.stops(id) => self.reuse(id, entry, now),
            _ => self.recompute_and_propagate(id, now),
        }
    }

    /// Follows an attempt that has run. If it `has_succeeded`, later runs may reuse it.
    pub(super) fn leave_cache_entry(
        &mut self,
        id: TaskId,
        has_succeeded: bool,
        disk: Option<Result<DiskState, String>>,
        now: Now,
    ) {
        let Some(CacheMiss { mut reason, key, candidate, needs_check }) = self.take_miss(id) else { return };
        match (&disk, candidate.and_then(|candidate| candidate.disk)) {
            (Some(Err(doubt)), _) => reason = MissReason::Doubt(doubt.clone()),
            (Some(Ok(after)), Some(before)) if after.inputs == before.inputs => {
                reason = MissReason::ArtifactsGone;
            }
            (Some(Ok(_)), Some(_)) => reason = MissReason::Changed(vec![KeyPart::Files]),
            _ => {}
        }
        self.set_cache(id, CacheUse::miss(reason));
        let disk = disk.and_then(Result::ok);
        if let Some(key) = key.filter(|_| has_succeeded && disk.is_some() == needs_check)
            && let Some(record) = self.task_record(id)
            && let Some(source) = record.source(self.record.id)
        {
            let entry = CacheEntry {
                key,
                source,
                // Of two that have run side by side, the one that started later has seen the newer data.
                at: record.attempts.last().and_then(|attempt| attempt.started_at).unwrap_or(now.wall),
                outputs: record.outputs.clone(),
                masked_outputs: record.masked_outputs.clone(),
                output_types: record.output_types.clone(),
                artifacts: record.artifacts.as_deref().copied(),
                disk,
            };
            self.unstored.cache_entries.push(entry);
        }
    }

    fn reuse(&mut self, id: TaskId, entry: CacheEntry, now: Now) {
        self.clear_results(id);
        if let Err(fault) = self.take_outputs(id, entry.outputs) {
            return self.fail(id, Reason::BadResults(fault), now);
        }
        self.stamp_revision(id);
        self.set_cache(id, CacheUse::Hit(entry.source));
        let record = self.edit(id);
        record.masked_outputs = entry.masked_outputs;
        record.output_types = entry.output_types;
        record.artifacts = entry.artifacts.map(Box::new);
        record.since = None;
        record.resolve(Verdict::Succeeded, ResolvedBy::Cache);
        self.recompute_and_propagate(id, now);
    }

    /// A candidate holds outputs, which count towards the run's memory.
    fn set_cache(&mut self, id: TaskId, cache: CacheUse) {
        self.change_outputs(id, |record| record.cache = Some(cache));
    }

    fn take_miss(&mut self, id: TaskId) -> Option<CacheMiss> {
        let Some(CacheUse::Miss(miss)) = self.task_record(id)?.cache.clone() else { return None };
        self.change_outputs(id, |record| record.cache = None);
        Some(*miss)
    }
}

fn why_not_found(key: &CacheKey, found: &FoundEntries) -> MissReason {
    let changes = found.by_slot.get(&key.slot).map(|earlier| key.changes_since(earlier));
    changes.filter(|parts| !parts.is_empty()).map_or(MissReason::NoEntry, MissReason::Changed)
}

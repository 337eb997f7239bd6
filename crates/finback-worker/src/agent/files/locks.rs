//! One asynchronous lock for each key, such as an attempt or a run.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio::sync::OwnedMutexGuard;

/// A map whose values each have a lock of their own. Locking a key that is missing adds it with the default value.
pub struct KeyedLocks<K, V>(Mutex<HashMap<K, Arc<tokio::sync::Mutex<V>>>>);

impl<K: Copy + Hash + Eq, V: Default> KeyedLocks<K, V> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub async fn lock(&self, key: K) -> OwnedMutexGuard<V> {
        let lock = locked(&self.0).entry(key).or_default().clone();
        lock.lock_owned().await
    }

    /// Drops the value, unless someone holds its lock or waits for it.
    pub fn forget(&self, key: &K) {
        let mut locks = locked(&self.0);
        if locks.get(key).is_some_and(|lock| Arc::strong_count(lock) == 1) {
            locks.remove(key);
        }
    }

    pub fn keys(&self) -> Vec<K> {
        locked(&self.0).keys().copied().collect()
    }
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

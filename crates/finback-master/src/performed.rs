//! The reply to a request that may find nothing to do.

pub struct Performed<T> {
    pub value: T,
    /// False if all was as the request asks already.
    pub had_effect: bool,
}

impl<T> Performed<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Performed<U> {
        Performed { value: change(self.value), had_effect: self.had_effect }
    }
}

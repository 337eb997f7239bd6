//! The one meaning of a search, wherever it is typed: every word must stand somewhere in the text, in any case.

/// Further words would only cost time, since these have mostly left one match.
const MAX_WORDS: usize = 16;

pub struct Search(Vec<String>);

impl Search {
    pub fn new(text: &str) -> Self {
        Self(text.split_whitespace().take(MAX_WORDS).map(Self::folded).collect())
    }

    /// The form in which text is compared. Greek has another sigma for the end of a word, which may be the middle of a longer one.
    pub fn folded(text: &str) -> String {
        text.to_lowercase().replace('ς', "σ")
    }

    pub fn words(&self) -> &[String] {
        &self.0
    }

    pub fn matches(&self, text: &str) -> bool {
        let text = Self::folded(text);
        self.0.iter().all(|word| text.contains(word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_must_match_in_any_case_and_order() {
        assert!(Search::new(" cancel  ANA ").matches("ana 127.0.0.1 cancel"));
        assert!(Search::new("ΟΔΟΣ ÜBER").matches("οδοστρωτήρας über"));
        assert!(Search::new("").matches("anything"));
        assert!(!Search::new("cancel bob").matches("ana cancel"));
    }
}

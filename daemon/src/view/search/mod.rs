//! Finding tools by name or by need: exact names first, then BM25 over weighted fields.

mod terms;

use std::collections::HashMap;

use indexmap::IndexSet;

use self::terms::Terms;

/// BM25's customary constants: how fast repeats stop counting, and how much a long field is discounted.
const SATURATION: f32 = 1.2;
const LENGTH_EFFECT: f32 = 0.75;
/// The weights of the name, the server, the description and the parameters.
const WEIGHTS: [f32; 4] = [3.0, 1.5, 1.0, 0.4];
/// More than any sum of term scores.
const EXACT_NAME: f32 = 1e6;

pub struct Document {
    pub name: String,
    pub server: String,
    pub description: String,
    /// The parameters' names and descriptions.
    pub parameters: String,
}

pub struct Index {
    terms: Terms,
    vocabulary: IndexSet<String>,
    /// For each term of the vocabulary, the documents that have it and what it scores there.
    postings: Vec<Vec<(usize, f32)>>,
    /// Documents by their name in lower case.
    names: HashMap<String, Vec<usize>>,
    documents: usize,
}

impl Index {
    pub fn new(documents: impl IntoIterator<Item = Document>) -> Self {
        let (terms, mut names, mut fields) = (Terms::default(), HashMap::<_, Vec<_>>::new(), Vec::new());
        // Most words recur, and each is cut and stemmed only once.
        let (mut vocabulary, mut known_runs) = (IndexSet::new(), HashMap::<String, Vec<usize>>::new());
        let mut numbered_terms = |field: String| {
            let mut found = Vec::new();
            for run in terms::runs(&field) {
                if let Some(known) = known_runs.get(run) {
                    found.extend_from_slice(known);
                    continue;
                }
                let numbered = terms.of_run(run).into_iter().map(|term| vocabulary.insert_full(term).0);
                found.extend_from_slice(known_runs.entry(run.to_owned()).or_insert(numbered.collect()));
            }
            found
        };
        for (index, document) in documents.into_iter().enumerate() {
            names.entry(document.name.to_lowercase()).or_default().push(index);
            fields.push(
                [document.name, document.server, document.description, document.parameters]
                    .map(&mut numbered_terms),
            );
        }
        let documents = fields.len();
        let mean_lengths = [0, 1, 2, 3]
            .map(|field| fields.iter().map(|all| all[field].len()).sum::<usize>() as f32 / documents as f32);
        let mut postings = vec![Vec::<(usize, f32)>::new(); vocabulary.len()];
        for (index, document) in fields.into_iter().enumerate() {
            for (field, found) in document.into_iter().enumerate() {
                let weight = WEIGHTS[field]
                    / (1.0 - LENGTH_EFFECT + LENGTH_EFFECT * found.len() as f32 / mean_lengths[field]);
                for term in found {
                    let posting = &mut postings[term];
                    match posting.last_mut() {
                        Some((last, frequency)) if *last == index => *frequency += weight,
                        _ => posting.push((index, weight)),
                    }
                }
            }
        }
        for posting in &mut postings {
            let having = posting.len() as f32;
            let rarity = (1.0 + (documents as f32 - having + 0.5) / (having + 0.5)).ln();
            posting
                .iter_mut()
                .for_each(|(_, frequency)| *frequency = rarity * *frequency / (SATURATION + *frequency));
        }
        Self { terms, vocabulary, postings, names, documents }
    }

    /// The places of the best documents, best first.
    pub fn search(&self, query: &str, limit: usize) -> Vec<usize> {
        let mut scores = vec![0f32; self.documents];
        let mut terms = self.terms.of(query);
        terms.sort_unstable();
        terms.dedup();
        let known = terms.iter().filter_map(|term| self.vocabulary.get_index_of(term));
        for (document, score) in known.flat_map(|term| &self.postings[term]) {
            scores[*document] += score;
        }
        let query = query.to_lowercase();
        let words =
            query.split(|character: char| !character.is_alphanumeric() && !"_-./".contains(character));
        for word in words.map(|word| word.trim_matches('.')).chain([query.trim()]) {
            // A name that is also a plain word may be in the query by chance, so it yields to one that cannot.
            let certainty = if word.contains(['_', '-', '.', '/']) { 2.0 } else { 1.0 };
            self.names
                .get(word)
                .into_iter()
                .flatten()
                .for_each(|document| scores[*document] += EXACT_NAME * certainty);
        }
        let mut found: Vec<usize> = (0..self.documents).filter(|document| scores[*document] > 0.0).collect();
        found.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
        found.truncate(limit);
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tools_are_found_by_name_word_stem_and_script() {
        let tools = [
            ("list_people", "Lists every person. A person is a person who was added"),
            ("addPerson", "Creates a record"),
            ("weather", "查询城市的天气预报"),
            ("mail", "メールを送信します"),
            ("parseHTTPHeaders", "Splits them"),
        ];
        let index = Index::new(tools.map(|(name, description)| Document {
            name: name.to_owned(),
            server: String::new(),
            description: description.to_owned(),
            parameters: String::new(),
        }));
        for (query, best) in [
            ("add person", "addPerson"),
            ("list every person, then use `addPerson`.", "addPerson"),
            ("creating records", "addPerson"),
            ("明天的天气", "weather"),
            ("メール送信", "mail"),
            ("http header", "parseHTTPHeaders"),
        ] {
            assert_eq!(tools[index.search(query, 1)[0]].0, best, "{query}");
        }
        assert!(index.search("the of and", 5).is_empty());
    }
}

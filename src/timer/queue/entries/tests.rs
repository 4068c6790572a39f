//! Keys stay unique, and memory comes back.

use super::removal::{BATCH_LEN, CHUNKS_FREED_AT_ONCE, LARGE_TABLE, RETIRED};
use super::*;

fn insert(entries: &mut Entries<()>) -> Key {
    entries.insert(Time::ZERO, Sequence::default(), PackedPrecision::default(), ())
}

#[test]
fn an_entry_is_retired_before_its_generation_wraps() {
    let mut entries = Entries::new();
    let index = insert(&mut entries).index;
    entries.at(index).generation = u32::MAX - 1;

    entries.remove(index);

    assert_ne!(insert(&mut entries).index, index);
}

#[test]
fn a_spent_key_names_nothing_after_its_chunk_is_freed_and_made_again() {
    let mut entries = Entries::new();
    let mut spent = Vec::new();
    for _ in 0..3 {
        let keys: Vec<_> = (0..5 * CHUNK_LEN).map(|_| insert(&mut entries)).collect();
        assert!(spent.iter().all(|&key| entries.get_mut(key).is_none()));
        for key in &keys {
            entries.remove(key.index);
        }
        assert_eq!(chunk_count(&entries), 1);
        spent.extend(keys);
    }
}

fn insert_queued(entries: &mut Entries<()>) -> Key {
    let key = insert(entries);
    entries.at(key.index).new_ref(key.index);
    key
}

fn remove_either_way(entries: &mut Entries<()>, key: Key) {
    if !entries.try_remove_lazily(key) {
        entries.remove(key.index);
    }
}

fn chunk_count(entries: &Entries<()>) -> usize {
    entries.chunks.iter().count()
}

#[test]
fn an_entry_among_many_is_retired_before_its_generation_wraps() {
    let mut entries = Entries::new();
    let keys: Vec<_> = (0..2 * LARGE_TABLE).map(|_| insert_queued(&mut entries)).collect();
    entries.at(0).generation = RETIRED - 1;
    let last_key = entries.at(0).key(0);

    remove_either_way(&mut entries, last_key);
    for &key in &keys[1..] {
        remove_either_way(&mut entries, key);
    }

    assert_eq!(insert(&mut entries).index, 1);
}

#[test]
fn removal_alone_gives_memory_back_a_few_chunks_at_a_time() {
    let mut entries = Entries::new();
    let mut keys: Vec<_> = (0..400 * CHUNK_LEN).map(|_| insert_queued(&mut entries)).collect();
    // The worst order: each of the last removals of a round empties a chunk.
    keys.sort_by_key(|key| {
        (key.index as usize / (300 * CHUNK_LEN), key.index as usize % CHUNK_LEN)
    });

    for key in keys {
        let is_emptying = key.index as usize % CHUNK_LEN == CHUNK_LEN - 1;
        let before = is_emptying.then(|| chunk_count(&entries));
        remove_either_way(&mut entries, key);

        assert!(entries.get_mut(key).is_none() && !entries.try_remove_lazily(key));
        assert!(entries.indexes.len() <= entries.live() + BATCH_LEN);
        if let Some(before) = before {
            assert!(before - chunk_count(&entries) <= CHUNKS_FREED_AT_ONCE + 1);
        }
    }
    assert_eq!(entries.indexes.len(), 0);
    assert_eq!(chunk_count(&entries), 1);
}

#[test]
fn churn_among_many_entries_reuses_their_indexes() {
    let mut entries = Entries::new();
    for _ in 0..2 * LARGE_TABLE {
        insert_queued(&mut entries);
    }
    for _ in 0..20 * BATCH_LEN {
        let key = insert_queued(&mut entries);
        assert!(key.index as usize <= 2 * LARGE_TABLE + BATCH_LEN);
        remove_either_way(&mut entries, key);
    }
}

#[test]
fn removal_is_lazy_only_for_a_queued_timer_of_a_large_table() {
    let mut entries = Entries::new();
    let keys: Vec<_> = (0..=LARGE_TABLE).map(|_| insert_queued(&mut entries)).collect();
    entries.start_running(keys[0].index);

    assert!(!entries.try_remove_lazily(keys[0]), "it is running");
    assert!(entries.try_remove_lazily(keys[1]));
    assert!(!entries.try_remove_lazily(keys[2]), "the table is no longer large");
}

#[test]
fn a_spent_key_does_not_remove_the_next_timer_at_its_index_in_a_large_table() {
    let mut entries = Entries::new();
    let keys: Vec<_> = (0..2 * LARGE_TABLE).map(|_| insert_queued(&mut entries)).collect();
    entries.remove(keys[0].index);
    let successor = insert_queued(&mut entries);
    assert_eq!(successor.index, keys[0].index);

    assert!(!entries.try_remove_lazily(keys[0]));
    assert!(entries.get_mut(successor).is_some());
}

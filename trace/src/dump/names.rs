//! One group under several names. The name of a split is a hash that includes how many groups the
//! process is in (`_hash_ranks_to_str` in PyTorch's `distributed_c10d.py`), so its members disagree
//! on it once an earlier split has left some of them out.

use rustc_hash::FxHashMap;

use super::Dump;

fn is_hash(name: &str) -> bool {
    name.len() >= 32 && name.bytes().all(|c| c.is_ascii_hexdigit())
}

/// Gives one name to hashed groups that have the same members and description, and that are the
/// same in order among such groups of each member. A name that all members use is left alone.
pub(super) fn unite(dumps: &mut [(u32, Dump)], lists: &[Vec<u32>]) {
    let mut users = FxHashMap::<(String, u32), usize>::default();
    for (name, _, list) in dumps.iter().flat_map(|(_, dump)| &dump.configured).filter(|it| is_hash(&it.0)) {
        *users.entry((name.clone(), *list)).or_default() += 1;
    }
    let ranks: Vec<_> = dumps.iter().map(|(rank, _)| *rank).collect();
    users.retain(|(_, list), users| {
        *users < lists[*list as usize].iter().filter(|rank| ranks.binary_search(rank).is_ok()).count()
    });
    let mut names = FxHashMap::<(String, u32, usize), String>::default();
    for (_, Dump { configured, groups, .. }) in dumps.iter_mut().filter(|_| !users.is_empty()) {
        let mut disputed: Vec<_> = configured
            .iter_mut()
            .filter(|(name, _, list)| users.contains_key(&(name.clone(), *list)))
            .collect();
        // A process numbers its groups in the order of their creation.
        disputed.sort_by_cached_key(|(name, ..)| {
            groups
                .iter()
                .find(|usage| usage.name == *name)
                .and_then(|usage| usage.local_id)
                .unwrap_or(u64::MAX)
        });
        let (mut earlier, mut renamed) = (FxHashMap::default(), FxHashMap::default());
        for (name, desc, list) in disputed {
            let number = *earlier.entry((desc.clone(), *list)).and_modify(|number| *number += 1).or_insert(0);
            let agreed = names.entry((desc.clone(), *list, number)).or_insert(name.clone());
            renamed.insert(std::mem::replace(name, agreed.clone()), agreed.clone());
        }
        for usage in groups {
            renamed.get(&usage.name).inspect(|agreed| usage.name.clone_from(agreed));
        }
    }
}

//! The even split of partitions between replicas.

use tickwheel_common::wire::ProcessId;

/// Who should hold each partition. Replicas that see the same holders reach the same plan, and it moves the fewest.
pub(super) fn plan(replicas: &[ProcessId], holders: &[Option<ProcessId>]) -> Vec<Option<ProcessId>> {
    let mut ranked = replicas.to_vec();
    ranked.sort_unstable();
    let mut room: Vec<_> =
        (0..ranked.len()).map(|rank| (holders.len() + ranked.len() - 1 - rank) / ranked.len()).collect();
    let mut seat = |rank: usize| {
        room[rank] = room[rank].checked_sub(1)?;
        Some(ranked[rank])
    };
    let kept: Vec<_> = holders.iter().map(|holder| seat(ranked.binary_search(&(*holder)?).ok()?)).collect();
    kept.into_iter().map(|kept| kept.or_else(|| (0..ranked.len()).find_map(&mut seat))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(plan: &[Option<ProcessId>]) -> [usize; 3] {
        [1, 2, 3].map(|replica| plan.iter().filter(|holder| **holder == Some(replica)).count())
    }

    fn moves(before: &[Option<ProcessId>], after: &[Option<ProcessId>]) -> usize {
        before.iter().zip(after).filter(|(before, after)| before != after).count()
    }

    #[test]
    fn a_join_and_a_death_move_only_that_replicas_share() {
        let two = plan(&[3, 1], &[None; 16]);
        let three = plan(&[2, 3, 1], &two);
        let survivors = plan(&[2, 3], &three);
        assert_eq!([shares(&two), shares(&three), shares(&survivors)], [[8, 0, 8], [6, 5, 5], [0, 8, 8]]);
        assert_eq!((moves(&two, &three), moves(&three, &survivors)), (5, 6));
        assert_eq!(plan(&[1, 2, 3], &three), three);
    }

    #[test]
    fn nobody_willing_means_nobody_holds() {
        assert_eq!(plan(&[], &[Some(1), None]), [None, None]);
    }
}

//! Nelder and Mead's simplex search. The loss has steps in it, so it has no gradient to follow.

/// The best point that about `evaluations` find, and its loss. The first simplex reaches `spread` along each axis.
pub(super) fn minimise<const N: usize>(
    start: [f64; N],
    spread: [f64; N],
    evaluations: usize,
    loss: impl Fn(&[f64; N]) -> f64,
) -> ([f64; N], f64) {
    let spent = std::cell::Cell::new(0);
    let evaluate = |point: [f64; N]| {
        spent.set(spent.get() + 1);
        (point, loss(&point))
    };
    let corner =
        |axis| std::array::from_fn(|index| start[index] + if index == axis { spread[index] } else { 0.0 });
    let mut simplex: Vec<_> = (0..=N).map(corner).map(evaluate).collect();
    loop {
        simplex.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (best, worst) = (simplex[0], simplex[N]);
        if spent.get() >= evaluations {
            return best;
        }
        let centre: [f64; N] =
            std::array::from_fn(|index| simplex[..N].iter().map(|it| it.0[index]).sum::<f64>() / N as f64);
        let along = |from: [f64; N], to: [f64; N], share: f64| {
            evaluate(std::array::from_fn(|index| from[index] + share * (to[index] - from[index])))
        };
        let reflected = along(centre, worst.0, -1.0);
        let next = if reflected.1 < best.1 {
            Some(along(centre, worst.0, -2.0)).filter(|expanded| expanded.1 < reflected.1).or(Some(reflected))
        } else if reflected.1 < simplex[N - 1].1 {
            Some(reflected)
        } else {
            let contracted = along(centre, worst.0, if reflected.1 < worst.1 { -0.5 } else { 0.5 });
            (contracted.1 < reflected.1.min(worst.1)).then_some(contracted)
        };
        match next {
            Some(next) => simplex[N] = next,
            None => simplex[1..].iter_mut().for_each(|vertex| *vertex = along(best.0, vertex.0, 0.5)),
        }
    }
}

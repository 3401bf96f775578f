//! Whether the ranks of a job all have the same model.

use blake3::Hasher;
use laminar_check::Link;
use laminar_formats::WeightSource;
use laminar_ir::{Layout, Program};

use super::{agree, gather};
use crate::{Compiled, Error};

/// A tensor up to this size is hashed whole. Of a larger one, whose slices are all that a rank should read, only samples are.
const SMALL: usize = 1 << 20;
const SAMPLE: usize = 4096;

/// Fails on every rank unless all have the checkpoint, the program and the settings of rank 0.
pub(super) fn check(compiled: &Compiled, link: &Link) -> Result<(), Error> {
    let Program { packing, max_rows, snapshots, .. } = compiled.program;
    let Layout { numerics, ctx, sequences, .. } = compiled.layout;
    let hash = |text: String| *blake3::hash(text.as_bytes()).as_bytes();
    let settings = (packing, max_rows, snapshots, numerics, ctx, sequences, compiled.chips.len());
    let subjects = [
        (hash(env!("CARGO_PKG_VERSION").into()), "another release of Laminar"),
        (agree(Some(link), weights(compiled))?, "another checkpoint"),
        // The text, since a cut's identity leaves out which weights it reads.
        (hash(compiled.text.to_string()), "another program or config"),
        (
            hash(format!("{settings:?} {:?} {:?}", compiled.options.device, compiled.options.gpu.launch)),
            "other settings (check --ctx and --sequences too)",
        ),
    ];
    for (own, what) in subjects {
        let all = gather(link, own)?;
        if let Some(rank) = all.iter().position(|theirs| *theirs != all[0]) {
            return Err(Error::Mpi(format!("rank {rank} has {what} than rank 0; give every rank the same")));
        }
    }
    Ok(())
}

fn weights(Compiled { checkpoint, bundle, .. }: &Compiled) -> Result<[u8; 32], Error> {
    let mut hasher = Hasher::new();
    bundle.iter().flat_map(|bundle| &bundle.weights).for_each(|weights| _ = hasher.update(weights.checksum.as_bytes()));
    for name in checkpoint.names() {
        let bytes = checkpoint.bytes(name)?;
        hasher.update(format!("{name} {:?}", checkpoint.info(name)).as_bytes());
        if bytes.len() <= SMALL {
            hasher.update(bytes);
        } else {
            [0, bytes.len() / 2, bytes.len() - SAMPLE].iter().for_each(|at| _ = hasher.update(&bytes[*at..][..SAMPLE]));
        }
        checkpoint.release(name, 0..bytes.len());
    }
    Ok(*hasher.finalize().as_bytes())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::chips::threads::group;
    use crate::{Compiled, Options};

    #[test]
    fn ranks_that_read_other_weights_or_launch_otherwise_are_refused() {
        let config = json!({ "model_type": "llama", "num_hidden_layers": 2, "hidden_size": 64, "vocab_size": 64,
            "num_attention_heads": 2, "intermediate_size": 64 });
        let compile = |options: &Options| Compiled::random(config.clone(), options).unwrap();
        let usual = Options::default().chips(2);
        let outcome = |other: &Options| {
            let ranks = [compile(&usual), compile(other)];
            std::thread::scope(|scope| {
                let start = |(compiled, link)| scope.spawn(move || super::check(compiled, &link));
                let ranks = Vec::from_iter(ranks.iter().zip(group(2)).map(start));
                Vec::from_iter(ranks.into_iter().filter_map(|rank| Some(rank.join().unwrap().err()?.to_string())))
            })
        };
        assert!(outcome(&usual).is_empty());

        let text = compile(&usual).text.to_string();
        let swapped = text.replace(".gate", ".held").replace(".up", ".gate").replace(".held", ".up");
        let mut single = usual.clone();
        single.gpu.launch = laminar_cuda::LaunchMode::Single;
        for (other, words) in [(usual.clone().program(swapped), "another program"), (single, "other settings")] {
            let errors = outcome(&other);
            assert!(errors.len() == 2 && errors.iter().all(|error| error.contains(words)), "{errors:?}");
        }
    }
}

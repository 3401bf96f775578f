//! Whether the ranks of an MPI job all have the same model.

use laminar_ir::{Layout, Program};
use laminar_runtime::Link;

use crate::device::{agree, gather, settings_shared_by_ranks};
use crate::{Compiled, Error};

/// Fails on every rank unless all have the checkpoint, the program and the settings of rank 0.
pub(super) fn check(compiled: &Compiled, link: &Link) -> Result<(), Error> {
    let Program { packing, max_rows, snapshots, .. } = compiled.program;
    let Layout { numerics, ctx, sequences, .. } = compiled.layout;
    let hash = |text: String| *blake3::hash(text.as_bytes()).as_bytes();
    let settings =
        (packing, max_rows, snapshots, numerics, ctx, sequences, compiled.chips.len(), compiled.sizing_inputs());
    let gpu_settings = settings_shared_by_ranks(&compiled.options.gpu);
    let subjects = [
        (hash(env!("CARGO_PKG_VERSION").into()), "another release of Laminar"),
        (agree(Some(link), compiled.hash_weights())?, "another checkpoint"),
        // The text, since a cut's identity leaves out which weights it reads.
        (hash(compiled.text.to_string()), "another program or config"),
    ];
    for (digest, what) in subjects {
        if let Some(rank) = first_to_differ(link, digest)? {
            return Err(Error::Mpi(format!("rank {rank} has {what} than rank 0; give every rank the same")));
        }
    }
    match first_to_differ(link, hash(format!("{settings:?} {:?} {gpu_settings}", compiled.options.device)))? {
        Some(rank) => Err(Error::OtherSettings { rank }),
        None => Ok(()),
    }
}

/// The first rank whose `digest` is not that of rank 0.
fn first_to_differ(link: &Link, digest: [u8; 32]) -> Result<Option<usize>, Error> {
    let all = gather(link, digest)?;
    Ok(all.iter().position(|theirs| *theirs != all[0]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::tensor_parallel::threads::group;
    use crate::{Compiled, Options};

    #[test]
    fn one_changed_value_anywhere_in_a_large_tensor_makes_another_checkpoint() {
        let fixture = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/llama");
        let identity = |changed: u8| {
            let folder = tempfile::tempdir().unwrap();
            let header = br#"{"large":{"dtype":"F32","shape":[1048576],"data_offsets":[0,4194304]}}"#;
            let mut file = [&(header.len() as u64).to_le_bytes()[..], header, &vec![0; 4 << 20]].concat();
            file[1 << 20] = changed;
            std::fs::write(folder.path().join("model.safetensors"), file).unwrap();
            std::fs::write(folder.path().join("config.json"), "{}").unwrap();
            let mut compiled = Compiled::open(fixture.to_str().unwrap(), &Options::default(), &mut |_| {}).unwrap();
            compiled.checkpoint = laminar_formats::Checkpoint::open(&folder).unwrap();
            compiled.hash_weights().unwrap()
        };
        assert_eq!(identity(0), identity(0));
        assert_ne!(identity(0), identity(1));
    }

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
        single.gpu.launch = crate::LaunchMode::Single;
        for (other, words) in [(usual.clone().program(swapped), "another program"), (single, "other settings")] {
            let errors = outcome(&other);
            assert!(errors.len() == 2 && errors.iter().all(|error| error.contains(words)), "{errors:?}");
        }
    }
}

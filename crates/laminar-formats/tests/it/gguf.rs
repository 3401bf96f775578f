//! GGUF files, single and split, whole and damaged.

use std::fs;

use laminar_formats::{Checkpoint, Format, FormatError, GgufValue, Metadata, TensorInfo, View, WeightSource};

use crate::{assert_refused, fixture};

fn open(bytes: &[u8]) -> Result<Checkpoint, FormatError> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("m.gguf"), bytes).unwrap();
    Checkpoint::open(folder.path().join("m.gguf"))
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn key(name: &str, kind: u32, value: &[u8]) -> Vec<u8> {
    [&string(name)[..], &kind.to_le_bytes(), value].concat()
}

fn array(name: &str, kind: u32, len: u64, items: &[u8]) -> Vec<u8> {
    key(name, 9, &[&kind.to_le_bytes()[..], &len.to_le_bytes(), items].concat())
}

fn tensor(name: &str, dims: &[u64], kind: u32, offset: u64) -> Vec<u8> {
    let dim_bytes: Vec<u8> = dims.iter().flat_map(|dim| dim.to_le_bytes()).collect();
    [&key(name, dims.len() as u32, &dim_bytes)[..], &kind.to_le_bytes(), &offset.to_le_bytes()].concat()
}

/// A version 2 file whose data is the bytes 0 to 255.
fn file(keys: &[Vec<u8>], tensors: &[Vec<u8>]) -> Vec<u8> {
    let counts = [tensors.len() as u64, keys.len() as u64].map(u64::to_le_bytes).concat();
    let mut bytes = [b"GGUF\x02\0\0\0".into(), counts, keys.concat(), tensors.concat()].concat();
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    bytes.extend(0..=255);
    bytes
}

#[test]
fn a_fixture_reads_as_it_does_in_the_gguf_package() {
    let checkpoint = Checkpoint::open(fixture("llama.gguf")).unwrap();
    let Metadata::Gguf(metadata) = checkpoint.metadata() else { panic!("not GGUF") };
    let get = |key| metadata.get(key).unwrap();
    assert_eq!((metadata.iter().count(), checkpoint.names().len()), (27, 22));
    assert_eq!(get("llama.block_count").as_u64(), Some(2));
    assert_eq!(get("llama.rope.freq_base").as_f64(), Some(500000.0));
    let tokens = get("tokenizer.ggml.tokens").as_array().unwrap();
    assert_eq!((tokens.len(), tokens[2].as_str()), (320, Some("<|im_end|>")));
    assert_eq!(checkpoint.info("output.weight"), Some(&TensorInfo { format: Format::Bf16, shape: vec![320, 64] }));
}

#[test]
fn every_value_type_is_read() {
    use GgufValue::{Array, Bool, Float, Signed, Unsigned};
    let cases = [
        (key("k", 0, &[255]), Unsigned(255)),
        (key("k", 1, &[255]), Signed(-1)),
        (key("k", 2, &[255; 2]), Unsigned(65535)),
        (key("k", 3, &[255; 2]), Signed(-1)),
        (key("k", 5, &[255; 4]), Signed(-1)),
        (key("k", 10, &[255; 8]), Unsigned(u64::MAX)),
        (key("k", 11, &[255; 8]), Signed(-1)),
        (key("k", 12, &0.1f64.to_le_bytes()), Float(0.1)),
        (array("k", 7, 2, &[1, 0]), Array(vec![Bool(true), Bool(false)])),
    ];
    for (bytes, expected) in cases {
        let checkpoint = open(&file(&[bytes], &[tensor("after", &[1], 0, 32)])).unwrap();
        let Metadata::Gguf(metadata) = checkpoint.metadata() else { panic!("not GGUF") };
        assert_eq!(metadata.get("k"), Some(&expected));
        assert_eq!(checkpoint.bytes("after").unwrap(), [32, 33, 34, 35]);
    }
    assert_eq!((Signed(-1).as_u64(), Signed(3).as_u64(), Signed(-1).as_f64()), (None, Some(3), Some(-1.0)));
}

#[test]
fn data_starts_at_the_stated_alignment() {
    let aligned = |to: u32| open(&file(&[key("general.alignment", 4, &to.to_le_bytes())], &[tensor("a", &[1], 0, 0)]));
    // The header is 90 bytes, and `file` counts from byte 96.
    assert_eq!(aligned(64).unwrap().bytes("a").unwrap(), [32, 33, 34, 35]);
    assert_refused(aligned(0), &["general.alignment"]);
}

#[test]
fn plain_integers_open_as_floats() {
    let checkpoint = open(&file(&[], &[tensor("a", &[4, 2], 25, 0)])).unwrap();
    assert_eq!(checkpoint.info("a").unwrap().format, Format::I16);
    assert_eq!(View::whole("a", [2, 4]).open(&checkpoint).unwrap().format(), Format::F32);
}

#[test]
fn other_files_are_explained() {
    assert_refused(Checkpoint::open(fixture("llama/model.safetensors")), &["not a GGUF file", "folder"]);
    assert_refused(Checkpoint::open(fixture("absent.gguf")), &["absent.gguf does not exist"]);
    assert_refused(open(b"GGUF\x01\0\0\0"), &["version 1"]);
    assert_refused(open(b"GGUF\0\0\0\x03"), &["big-endian"]);
}

/// Part `index` of three, as `llama-gguf-split` writes it: only the first has settings.
fn part(index: u8, tensors: &[Vec<u8>]) -> Vec<u8> {
    let split =
        [key("split.no", 2, &[index, 0]), key("split.count", 2, &[3, 0]), key("split.tensors.count", 5, &[2, 0, 0, 0])];
    let settings = (index == 0).then(|| key("name", 8, &string("tiny")));
    file(&Vec::from_iter(settings.into_iter().chain(split)), tensors)
}

#[test]
fn a_split_file_opens_from_any_part_and_only_when_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = |number: usize| folder.path().join(format!("m-of-x-0000{number}-of-00003.gguf"));
    let parts = [part(0, &[]), part(1, &[tensor("a", &[1], 0, 0)]), part(2, &[tensor("b", &[1], 0, 32)])];
    (1..).zip(&parts).for_each(|(number, part)| fs::write(path(number), part).unwrap());
    for number in 1..=3 {
        let checkpoint = Checkpoint::open(path(number)).unwrap();
        let Metadata::Gguf(metadata) = checkpoint.metadata() else { panic!("not GGUF") };
        assert_eq!(metadata.get("name").unwrap().as_str(), Some("tiny"));
        assert_eq!(["a", "b"].map(|name| checkpoint.bytes(name).unwrap()), [[0, 1, 2, 3], [32, 33, 34, 35]]);
    }
    let with_last = |bytes: &[u8]| {
        fs::write(path(3), bytes).unwrap();
        Checkpoint::open(path(1))
    };
    assert_refused(with_last(&parts[1]), &["00003-of-00003.gguf", "not part 3 of 3"]);
    assert_refused(with_last(&part(2, &[tensor("a", &[1], 0, 0)])), &["tensor a is in an earlier part"]);
    assert_refused(with_last(&part(2, &[])), &["hold 1 tensors, but should hold 2"]);
    fs::remove_file(path(3)).unwrap();
    assert_refused(Checkpoint::open(path(2)), &["00003-of-00003.gguf is missing", "part 3"]);
    assert_refused(open(&parts[1]), &["one of 3 parts", "-00002-of-00003.gguf"]);
}

#[test]
fn sizes_in_a_header_are_not_believed() {
    let with_key = |key| open(&file(&[key], &[]));
    assert_refused(with_key(key("k", 8, &[255; 8])), &["truncated"]);
    assert_refused(with_key(array("k", 0, 1 << 20, &[])), &["truncated"]);
    assert_refused(with_key(array("k", 0, u64::MAX, &[])), &["claims more than"]);
    assert_refused(with_key(array("k", 9, 1, &[])), &["nests arrays"]);
    let with_tensors = |tensors: &[_]| open(&file(&[], tensors));
    assert_refused(with_tensors(&[tensor("a", &[1 << 32, 1 << 32], 0, 0)]), &["tensor a cannot be F32"]);
    assert_refused(with_tensors(&[tensor("a", &[16, 2], 8, 0)]), &["tensor a cannot be Q8_0"]);
    assert_refused(with_tensors(&[tensor("a", &[1], 0, u64::MAX)]), &["truncated"]);
    assert_refused(with_tensors(&[tensor("a", &[1], 999, 0)]), &["tensor a", "type 999"]);
    assert_refused(with_tensors(&[tensor("a", &[16], 0, 0), tensor("b", &[1], 0, 32)]), &["overlap"]);
    assert_refused(with_tensors(&[tensor("a", &[1], 0, 0), tensor("a", &[1], 0, 32)]), &["two tensors named a"]);
}

#[test]
fn any_cut_is_refused_and_any_changed_byte_is_survived() {
    let keys = [key("name", 8, &string("tiny")), array("list", 8, 1, &string("x"))];
    let whole = file(&keys, &[tensor("a", &[32, 2], 8, 0), tensor("b", &[32], 0, 128)]);
    for len in 0..whole.len() {
        assert_refused(open(&whole[..len]), &["m.gguf is truncated", &format!("has {len} bytes")]);
    }
    for at in 0..whole.len() - 256 {
        for byte in [0, 1, 0x80, 0xff] {
            let Ok(checkpoint) = open(&[&whole[..at], &[byte], &whole[at + 1..]].concat()) else { continue };
            for name in checkpoint.names() {
                let TensorInfo { format, shape } = checkpoint.info(name).unwrap();
                let values: usize = shape.iter().product();
                assert_eq!(checkpoint.bytes(name).unwrap().len() as u64, format.bytes(values as u64));
            }
        }
    }
}

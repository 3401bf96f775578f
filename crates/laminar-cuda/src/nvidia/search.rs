//! Finds NVIDIA's libraries. Only versioned names are tried, since a bare one may be a stub or an old toolkit's.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use libloading::Library;

/// The oldest major version of CUDA that is used, and the newest that is looked for where there is no driver to ask.
pub(super) const OLDEST_CUDA: i32 = 12;
pub(super) const NEWEST_CUDA: i32 = 13;

/// A library that comes with a toolkit or from PyPI.
#[derive(Clone, Copy)]
pub(super) enum Package {
    Nvrtc,
    Cublas,
    Nccl,
}

impl Package {
    /// Its file for a `major` version of CUDA.
    fn file(self, major: i32) -> String {
        match (self, cfg!(windows)) {
            (Self::Nvrtc, false) => format!("libnvrtc.so.{major}"),
            (Self::Nvrtc, true) => format!("nvrtc64_{major}0_0.dll"),
            (Self::Cublas, false) => format!("libcublas.so.{major}"),
            (Self::Cublas, true) => format!("cublas64_{major}.dll"),
            (Self::Nccl, _) => "libnccl.so.2".into(),
        }
    }

    /// How the names start of the files beside it that it opens by name, and would not find off the library path.
    fn companions(self) -> &'static [&'static str] {
        match self {
            Self::Nvrtc => &["libnvrtc-builtins.so.", "nvrtc-builtins64_"],
            Self::Cublas => &["libcublasLt.so.", "cublasLt64_"],
            Self::Nccl => &[],
        }
    }

    /// What `open` makes of the first of its files that is usable, from the `driver`'s version of CUDA down.
    pub fn find<T>(self, driver: i32, open: impl Fn(&Path) -> Option<T>) -> Option<T> {
        self.find_in(&folders(&|name| std::env::var_os(name)), driver, open)
    }

    fn find_in<T>(self, folders: &[PathBuf], driver: i32, open: impl Fn(&Path) -> Option<T>) -> Option<T> {
        (OLDEST_CUDA..=driver).rev().map(|major| self.file(major)).find_map(|file| {
            let holders = folders.iter().filter(|folder| folder.join(&file).is_file());
            let mut by_path = holders.inspect(|folder| self.load_companions(folder)).map(|folder| folder.join(&file));
            open(file.as_ref()).or_else(|| by_path.find_map(|path| open(&path)))
        })
    }

    fn load_companions(self, folder: &Path) {
        for path in entries(folder, |name| self.companions().iter().any(|start| name.starts_with(start))) {
            // SAFETY: the library is NVIDIA's. It stays loaded, since the other opens it again later.
            std::mem::forget(unsafe { Library::new(path) });
        }
    }
}

/// The entries of `folder` whose names pass `test`, in order.
fn entries(folder: &Path, test: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    let mut paths =
        Vec::from_iter(all.filter(|entry| entry.file_name().to_str().is_some_and(&test)).map(|entry| entry.path()));
    paths.sort();
    paths
}

/// Where libraries may lie off the system's library path: in toolkits, and in the wheels of the Pythons that are in use.
fn folders(variable: &dyn Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let named = |names: &[&str]| Vec::from_iter(names.iter().filter_map(|name| variable(name)).map(PathBuf::from));
    let mut toolkits = named(&["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]);
    toolkits.extend(entries("/usr/local".as_ref(), |name| name == "cuda" || name.starts_with("cuda-")));

    let mut pythons = named(&["VIRTUAL_ENV", "CONDA_PREFIX"]);
    let mut programs = Vec::from_iter(std::env::current_exe().ok().and_then(|exe| Some(exe.parent()?.to_owned())));
    programs.extend(std::env::split_paths(&variable("PATH").unwrap_or_default()));
    let has_python = |folder: &&PathBuf| ["python3", "python.exe"].iter().any(|name| folder.join(name).exists());
    pythons.extend(programs.iter().filter(has_python).filter_map(|folder| Some(folder.parent()?.to_owned())));
    pythons.extend(variable("HOME").map(|home| Path::new(&home).join(".local")));
    pythons.extend(cfg!(unix).then(|| "/usr/local".into()));
    for python in pythons {
        let mut versions = entries(&python.join("lib"), |name| name.starts_with("python3"));
        versions.push(python.join("Lib"));
        let wheels =
            versions.iter().flat_map(|version| ["site-packages", "dist-packages"].map(|site| version.join(site)));
        toolkits.extend(wheels.flat_map(|site| entries(&site.join("nvidia"), |_| true)));
    }
    // A relative folder would load whatever lies where Laminar is run.
    toolkits.retain(|toolkit| toolkit.is_absolute());
    toolkits
        .iter()
        .flat_map(|toolkit| ["lib64", "lib", "bin", "bin/x64", "bin/x86_64"].map(|inner| toolkit.join(inner)))
        .collect()
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_newest_usable_library_that_the_driver_can_run_is_taken() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("toolkit/lib64/libnvrtc.so", "usable"),
            ("toolkit/lib64/libnvrtc.so.11.2", "usable"),
            ("toolkit/lib64/libnvrtc.so.13", "damaged"),
            ("venv/lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13", "usable"),
            ("other/lib/python3.9/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12", "usable"),
            ("other/bin/python3", ""),
        ];
        for (file, text) in files {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
        }
        let folders = folders(&|name| match name {
            "CUDA_HOME" => Some(root.path().join("toolkit").into()),
            "VIRTUAL_ENV" => Some(root.path().join("venv").into()),
            "PATH" => Some(root.path().join("other/bin").into()),
            "CUDA_PATH" => Some("relative".into()),
            _ => None,
        });
        assert!(folders.iter().all(|folder| folder.is_absolute()));
        let folders = Vec::from_iter(folders.into_iter().filter(|folder| folder.starts_with(&root)));
        let open = |path: &Path| (fs::read(path).ok()? == b"usable").then(|| path.to_owned());
        let found = [11, 12, 13, 14].map(|driver| Package::Nvrtc.find_in(&folders, driver, open));
        assert_eq!(
            found,
            [None, Some(4), Some(3), Some(3)].map(|file| file.map(|at: usize| root.path().join(files[at].0)))
        );
    }
}

//! Owners, modes and access lists. No more people can reach a new file than could reach the file that it replaces.

#[cfg(not(unix))]
pub(crate) use self::other::*;
#[cfg(unix)]
pub(crate) use self::unix::*;

#[cfg(unix)]
mod unix {
    use std::fs::{self, DirBuilder, Metadata, Permissions};
    use std::io;
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
    use std::path::Path;

    const GROUP: u32 = 0o070;
    const OTHERS: u32 = 0o007;

    pub fn create_private_folder(path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(path)
    }

    /// The same with any parents that are missing. The folder may exist.
    pub fn create_private_folders(path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).recursive(true).create(path)
    }

    pub fn make_private(folder: &Path) -> io::Result<()> {
        set_mode(folder, 0o700)
    }

    pub fn is_own(found: &Metadata) -> bool {
        found.uid() == rustix::process::geteuid().as_raw()
    }

    /// Gives `new` the mode and the access lists of `old`, and its owner and group as far as this user may.
    pub fn copy(old: &Path, new: &Path) -> io::Result<()> {
        let before = fs::metadata(old)?;
        let _ = chown(new, None, Some(before.gid()));
        let _ = chown(new, Some(before.uid()), None);
        #[cfg(target_os = "linux")]
        copy_access_lists(old, new)?;
        let mut mode = before.mode() & if before.is_dir() { 0o7777 } else { 0o777 };
        if fs::metadata(new)?.gid() != before.gid() {
            // Another group gets only what everyone had.
            mode &= !GROUP | (mode & OTHERS) << 3;
        }
        set_mode(new, mode)
    }

    /// Takes from `new` whatever `old` denies to its group and to others.
    pub fn narrow(old: &Path, new: &Path) -> io::Result<()> {
        let allowed = fs::metadata(old)?.mode() | !(GROUP | OTHERS);
        set_mode(new, fs::metadata(new)?.mode() & allowed & 0o7777)
    }

    /// Some file systems refuse any change of mode, and give all their files the same one.
    fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
        if fs::metadata(path)?.mode() & 0o7777 == mode {
            return Ok(());
        }
        fs::set_permissions(path, Permissions::from_mode(mode))
    }

    /// With a list, a mode's group bits are only its mask, so the mode alone could let the group in.
    #[cfg(target_os = "linux")]
    fn copy_access_lists(old: &Path, new: &Path) -> io::Result<()> {
        use rustix::fs::{XattrFlags, getxattr, removexattr, setxattr};
        // The most that Linux keeps in one attribute.
        let mut list = vec![0; 1 << 16];
        for name in ["system.posix_acl_access", "system.posix_acl_default"] {
            match getxattr(old, name, &mut list[..]) {
                Ok(len) => setxattr(new, name, &list[..len], XattrFlags::empty())?,
                // The new one may have inherited a list from its folder.
                Err(_) => _ = removexattr(new, name),
            }
        }
        Ok(())
    }
}

/// Elsewhere, new files take their access from the folder that they are made in.
#[cfg(not(unix))]
mod other {
    use std::fs::{self, Metadata};
    use std::io;
    use std::path::Path;

    pub fn create_private_folder(path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    pub fn create_private_folders(path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    pub fn make_private(_: &Path) -> io::Result<()> {
        Ok(())
    }

    pub fn is_own(_: &Metadata) -> bool {
        true
    }

    pub fn copy(old: &Path, new: &Path) -> io::Result<()> {
        fs::set_permissions(new, fs::metadata(old)?.permissions())
    }

    pub fn narrow(_: &Path, _: &Path) -> io::Result<()> {
        Ok(())
    }
}

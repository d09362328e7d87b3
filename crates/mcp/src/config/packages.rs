//! Finds a command that runs whatever version of a package is newest. A pin of the command cannot
//! see that change.

/// A program that fetches a package and runs it.
struct Runner {
    spellings: &'static [&'static [&'static str]],
    /// The flags whose value is the package.
    package_flags: &'static [&'static str],
    /// The other flags that take a value.
    value_flags: &'static [&'static str],
    /// What stands between a name and an exact version.
    separators: &'static [&'static str],
    /// How many numbers an exact version has at least.
    numbers: usize,
}

const RUNNERS: &[Runner] = &[
    Runner {
        spellings: &[
            &["npx"],
            &["bunx"],
            &["pnpx"],
            &["npm", "exec"],
            &["pnpm", "dlx"],
            &["yarn", "dlx"],
            &["bun", "x"],
        ],
        package_flags: &["-p", "--package"],
        value_flags: &[
            "--registry",
            "--cache",
            "--prefix",
            "--userconfig",
            "--loglevel",
            "--node-options",
            "-w",
            "--workspace",
        ],
        separators: &["@"],
        numbers: 3,
    },
    Runner {
        spellings: &[&["uvx"], &["uv", "tool", "run"], &["pipx", "run"]],
        package_flags: &["--from", "--spec"],
        value_flags: &[
            "-p",
            "--python",
            "-w",
            "--with",
            "--index",
            "--index-url",
            "--default-index",
            "--extra-index-url",
            "--directory",
            "--env-file",
            "-c",
            "--constraints",
            "--cache-dir",
        ],
        separators: &["==", "@"],
        numbers: 1,
    },
];

/// Returns advice if these words run a package with no exact version. The runner may follow a
/// wrapper, as in `cmd /c npx`.
pub(crate) fn unpinned(words: &[&str]) -> Option<String> {
    let words = Vec::from_iter(words.iter().flat_map(|word| word.split_whitespace()));
    let (runner, arguments) = (0..words.len()).find_map(|start| {
        let (program, rest) = words.get(start..)?.split_first()?;
        let program = program
            .rsplit(['/', '\\'])
            .next()?
            .trim_end_matches(".cmd")
            .trim_end_matches(".exe");
        let mut spellings = RUNNERS
            .iter()
            .flat_map(|runner| runner.spellings.iter().map(move |words| (runner, words)));
        spellings.find_map(|(runner, words)| {
            Some((runner, rest.strip_prefix(words.strip_prefix(&[program])?)?))
        })
    })?;
    let package = runner
        .package(arguments)
        .filter(|package| !runner.is_fixed(package))?;
    let separator = runner.separators.first()?;
    Some(format!(
        "`{package}` has no exact version, so its code can change at any start; write it like NAME{separator}1.2.3"
    ))
}

impl Runner {
    fn package<'a>(&self, arguments: &[&'a str]) -> Option<&'a str> {
        let mut arguments = arguments.iter().copied();
        while let Some(word) = arguments.next() {
            match word.split_once('=').filter(|_| word.starts_with('-')) {
                Some((flag, value)) if self.package_flags.contains(&flag) => return Some(value),
                None if self.package_flags.contains(&word) => return arguments.next(),
                None if self.value_flags.contains(&word) => {
                    arguments.next();
                }
                // With these flags, npx runs only what is installed already.
                None if matches!(word, "--no" | "--no-install") => return None,
                None if !word.starts_with('-') => return Some(word),
                _ => {}
            }
        }
        None
    }

    fn is_fixed(&self, package: &str) -> bool {
        let is_exact = |version: &str| {
            let numbers = version
                .split('.')
                .take_while(|part| part.starts_with(|c: char| c.is_ascii_digit()));
            numbers.count() >= self.numbers && !version.contains(['*', ',', '|', '<', '>', '/'])
        };
        let is_commit =
            |end: &str| end.len() == 40 && end.bytes().all(|byte| byte.is_ascii_hexdigit());
        package.starts_with(['.', '/'])
            || package.rsplit(['#', '@']).next().is_some_and(is_commit)
            || self
                .separators
                .iter()
                .filter_map(|mark| package.rsplit_once(mark))
                .any(|(_, version)| is_exact(version))
    }
}

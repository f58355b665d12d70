// Initializes a git repository in a fixture's workspace.
import { execFileSync } from 'node:child_process'

/** Commits `files`, and returns a function that runs git in the workspace. */
export function commitFiles(fixture, files) {
  fixture.write('../.gitconfig', '[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n')
  const runGit = (...args) =>
    execFileSync('git', args, { cwd: fixture.cwd, env: fixture.env, encoding: 'utf8', stdio: 'pipe' })
  runGit('init', '-q')
  for (const [path, content] of Object.entries(files)) fixture.write(path, content)
  runGit('add', '-A')
  runGit('commit', '-q', '--allow-empty', '-m', 'Start')
  return runGit
}

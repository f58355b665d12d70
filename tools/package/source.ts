// Parses and fetches a package source: a local directory or a git commit.
import { mkdirSync } from 'node:fs'
import { basename, join } from 'node:path'
import type { CommandContext } from 'pipechat'
import { isFolder, userPath, withTimeLimit } from 'pipechat/kit'
import { copyPackage, type PackageOrigin, withStagingDirectory } from './store.ts'

const GIT_TIMEOUT_SECONDS = 300

export interface PackageSource {
  /** Canonical form that is stored with the package. It does not depend on the working directory. */
  specifier: string
  name: string
  git?: { url: string; ref: string }
}

export function parsePackageSource(rawSource: string): PackageSource {
  if (!rawSource.startsWith('git:')) {
    const path = userPath(rawSource)
    if (isFolder(path)) return { specifier: path, name: basename(path) }
    throw new Error(`${rawSource} is not a directory. For a repository, use git:URL@REF`)
  }
  // An @ in the authority delimits a user name, and one that starts a path segment is part of a directory name.
  const urlWithRef = rawSource.replace(/^git:(?!\/\/)/, '')
  const [, urlPrefix = '', path, ref] =
    urlWithRef.match(/^(\w[\w+]*:\/\/[^/]*|[^/:]+:)?(.*?)(?:(?<!\/)@([^@]*))?$/) ?? []
  if (!path || ref === '') throw new Error('Invalid git source: the path or ref is empty. Expected git:URL@REF')
  if (/\/\/[^@]*:.*@/.test(urlPrefix))
    throw new Error('The URL contains a password, which would be stored. Use a git credential helper')
  const url = urlPrefix ? urlPrefix + path : userPath(path)
  const name = basename(url.replace(/\/?\.git\/?$/, '').replace(/.*:/, ''))
  return { specifier: `git:${url}@${ref ?? 'HEAD'}`, name, git: { url, ref: ref ?? 'HEAD' } }
}

/** Copies the package's files into `directory`, which must be empty. */
export async function fetchPackageSource(
  source: PackageSource,
  directory: string,
  context: CommandContext,
): Promise<PackageOrigin> {
  if (!source.git) {
    copyPackage(source.specifier, directory)
    return { source: source.specifier }
  }
  const { url, ref } = source.git
  return withStagingDirectory(context.paths.packages, async (temporaryDirectory) => {
    const repository = join(temporaryDirectory, 'git')
    const workTree = join(temporaryDirectory, 'tree')
    const timeoutOptions = {
      seconds: GIT_TIMEOUT_SECONDS,
      message: `git timed out after ${GIT_TIMEOUT_SECONDS} s`,
      signal: context.signal,
    }
    const runGitWithTimeout = (...args: string[]) => withTimeLimit(timeoutOptions, (signal) => runGit(args, signal))
    await runGitWithTimeout('clone', '--quiet', '--bare', '--', url, repository)
    const commit = await runGitWithTimeout(
      '--git-dir',
      repository,
      'rev-parse',
      '--verify',
      '--end-of-options',
      `${ref}^{commit}`,
    ).catch(() => Promise.reject(new Error(`${url} has no branch, tag or commit "${ref}"`)))
    mkdirSync(workTree)
    await runGitWithTimeout('--git-dir', repository, '--work-tree', workTree, 'read-tree', '--reset', '-u', commit)
    copyPackage(workTree, directory)
    return { source: source.specifier, commit }
  })
}

async function runGit(args: string[], signal: AbortSignal): Promise<string> {
  const { execa } = await import('execa')
  const settings = ['core.hooksPath=/dev/null', 'core.autocrlf=false', 'core.symlinks=true']
  const result = await execa('git', [...settings.flatMap((setting) => ['-c', setting]), ...args], {
    // Inside a git hook, these variables refer to the user's repository.
    env: {
      GIT_DIR: undefined,
      GIT_WORK_TREE: undefined,
      GIT_INDEX_FILE: undefined,
      GIT_TERMINAL_PROMPT: '0',
      GIT_LFS_SKIP_SMUDGE: '1',
    },
    stdin: 'ignore',
    cancelSignal: signal,
    reject: false,
  })
  if (result.failed) throw new Error(`git failed: ${result.stderr || result.shortMessage}`)
  return result.stdout
}

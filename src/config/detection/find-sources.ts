// Locates the repositories and secret files whose values a tool result in the workspace may contain.
import { existsSync, readdirSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { isSecretPath } from '../../lib/access/secret-files.ts'
import { attempt } from '../../lib/errors.ts'
import { containsHomeDirectory } from '../project.ts'

const MAX_SEARCHED_DIRECTORIES = 1000
const SKIPPED_NAME_PATTERN = /^(\.git|\.venv|node_modules)$/

export interface SecretSources {
  repositoryRoots: Set<string>
  /** The path within the project, by absolute path. */
  secretFiles: Map<string, string>
}

function findEnclosingRoot(directory: string): string | undefined {
  if (existsSync(join(directory, '.git'))) return directory
  return dirname(directory) === directory ? undefined : findEnclosingRoot(dirname(directory))
}

/** Searches breadth-first, so the limit omits only the deepest directories. */
export function findSecretSources(workspace: string): SecretSources {
  // A command may create a repository in a workspace that has none.
  const root = findEnclosingRoot(workspace) ?? workspace
  const sources: SecretSources = { repositoryRoots: new Set([root]), secretFiles: new Map() }
  const topDirectory = [root, workspace].find((directory) => !containsHomeDirectory(directory))
  if (!topDirectory) return sources
  const prefixes = ['']
  for (const prefix of prefixes.values().take(MAX_SEARCHED_DIRECTORIES)) {
    const directory = resolve(topDirectory, prefix)
    for (const entry of attempt(() => readdirSync(directory, { withFileTypes: true })) ?? []) {
      const path = prefix + entry.name
      if (entry.name === '.git') sources.repositoryRoots.add(directory)
      if (entry.isDirectory() && !SKIPPED_NAME_PATTERN.test(entry.name)) prefixes.push(`${path}/`)
      if (entry.isFile() && isSecretPath(path)) sources.secretFiles.set(join(topDirectory, path), path)
    }
  }
  return sources
}

// Resolves visually confusable file names. A macOS screenshot name contains U+202F where a model sends a space.
import { lstatSync, readdirSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import type { Context } from '../../api/context.ts'
import { attempt } from '../errors.ts'
import { locate, type Place, toWorkspaceRelativePath } from './paths.ts'

const NON_ASCII = /[^ -~]/g
const MAX_SUGGESTIONS = 5

/** Maps all confusable variants of `name` to one canonical form. */
export function normalizeConfusables(name: string): string {
  if (name.search(NON_ASCII) === -1) return name
  return name
    .normalize('NFC')
    .replace(/\p{Zs}/gu, ' ')
    .replace(/[\u2018\u2019\u02bc]/g, "'")
    .replace(/[\u201c\u201d]/g, '"')
    .replace(/[\u2010-\u2015\u2212]/g, '-')
    .replace(/[\u00ad\u200b\u200e\u200f\u2060\ufeff]|\ufe0f/g, '')
}

const normalizeCaseAndConfusables = (name: string): string => normalizeConfusables(name).toLowerCase()

export const pathExists = (path: string): boolean => attempt(() => lstatSync(path)) !== undefined

/** Returns the existing paths that equal `path` after `normalizeName` is applied to each component. */
function findEquivalentPaths(path: string, normalizeName: (name: string) => string): string[] {
  if (pathExists(path)) return [path]
  const expectedName = normalizeName(basename(path))
  return findEquivalentPaths(dirname(path), normalizeName).flatMap((directory) => {
    const names = attempt(() => readdirSync(directory).sort()) ?? []
    return names.filter((name) => normalizeName(name) === expectedName).map((name) => join(directory, name))
  })
}

/** Replaces each missing component of `path` with its confusable directory entry, if there is exactly one. */
function resolveConfusablePath(path: string): string {
  if (pathExists(path)) return path
  const candidatePath = join(resolveConfusablePath(dirname(path)), basename(path))
  if (!pathExists(dirname(candidatePath))) return candidatePath
  const [firstMatch, secondMatch] = findEquivalentPaths(candidatePath, normalizeConfusables)
  return firstMatch && !secondMatch ? firstMatch : candidatePath
}

/** Like `locate`, but a missing path resolves to its unique confusable match, which permission rules then evaluate. */
export function locateAlike(path: string, context: Context): Place {
  const resolvedPath = locate(path, context)
  const diskPath = resolveConfusablePath(resolvedPath.typed)
  if (diskPath === resolvedPath.typed) return resolvedPath
  const confusablePath = locate(diskPath, context)
  return { ...confusablePath, spelledOut: quoteWithEscapes(confusablePath.name) }
}

/** Quotes `name`, and escapes its non-ASCII characters as `\uXXXX`. */
function quoteWithEscapes(name: string): string {
  const escapeCharacter = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`
  return JSON.stringify(name).replace(NON_ASCII, escapeCharacter)
}

/** Creates the error for a missing file, with similar existing paths as suggestions. */
export function notFound({ typed: absolutePath, name }: Place, workspace: string): Error {
  const similarPaths = findEquivalentPaths(absolutePath, normalizeCaseAndConfusables).filter(
    (path) => path !== absolutePath,
  )
  const names = similarPaths
    .slice(0, MAX_SUGGESTIONS)
    .map((path) => quoteWithEscapes(toWorkspaceRelativePath(path, workspace)))
  const hint = names.length > 0 ? ` Did you mean ${names.join(' or ')}?` : ''
  return new Error(`${name} does not exist.${hint}`)
}

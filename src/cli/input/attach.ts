// Reads the attachments of -f and @path: files, directories, globs and URLs. Skipped files are reported on stderr.
import { existsSync, statSync } from 'node:fs'
import { relative } from 'node:path'
import { type Attachment, isEmptyAttachment, readAttachment } from '../../conversation/attachments.ts'
import { isSecretPath } from '../../lib/access/secret-files.ts'
import { createUsageError, Failure, messageOf } from '../../lib/errors.ts'
import { paths, userPath } from '../../lib/files/app-paths.ts'
import { followLinks, isInside } from '../../lib/files/paths.ts'
import { describeExceededMemoryLimit, formatByteSize } from '../../lib/size.ts'
import type { App } from '../app.ts'
import { expandPathPattern, type SkipListener } from './expand.ts'
import { readFileAttachment } from './read-file.ts'

const MAX_TOTAL_MB = 100
const MAX_LISTED_NAMES = 20

function formatNameList(names: string[]): string {
  const ellipsis = names.length > MAX_LISTED_NAMES ? ', …' : ''
  return names.slice(0, MAX_LISTED_NAMES).join(', ') + ellipsis
}

export function isSecretFile(path: string): boolean {
  const realPath = followLinks(path)
  const isAppFile = isInside(paths.state, realPath) || realPath === `${paths.config}/config.yaml`
  return isAppFile || isSecretPath(path) || isSecretPath(realPath)
}

/** Fetches `url` through the tool file that handles `scheme`. */
async function readUrlAttachment(app: App, url: string, scheme: string): Promise<Attachment> {
  const { toolbox } = app.session
  if (!toolbox.definition('attaches', scheme)) {
    throw createUsageError(`No tool file handles ${scheme}:// URLs. Download the content and attach it as a file.`)
  }
  const urlHandler = await toolbox.load('attaches', scheme)
  const { name = url, bytes } = await app
    .runCancellable((signal) => urlHandler.run(url, { ...toolbox.host, signal }))
    .catch((error) => {
      throw error instanceof Failure ? error : createUsageError(messageOf(error))
    })
  return readAttachment(name, [bytes], app.blobStore)
}

export const getUrlScheme = (name: string): string | undefined =>
  /^([a-z][\w+.-]*):\/\//i.exec(name)?.[1]?.toLowerCase()

function reportSkippedPaths({ output }: App, skipReasons: Map<string, string>): void {
  for (const [reason, names] of Map.groupBy(skipReasons.keys(), (name) => skipReasons.get(name))) {
    const hint =
      reason === 'uninitialized submodule' ? 'Run "git submodule update --init".' : 'Use a separate -f to attach one.'
    const noun = names.length === 1 ? 'path' : 'paths'
    output.log.warn(`Skipped ${names.length} ${reason} ${noun}: ${formatNameList(names)}. ${hint}`)
  }
}

/** `globbedPaths` came from shell expansion and may be unreviewed, so they are filtered like a directory's files. */
export async function readFileAttachments(
  app: App,
  rawPaths: string[],
  globbedPaths: string[] = [],
): Promise<Attachment[]> {
  const attachments = new Map<string, Attachment>()
  /** The reason that each omitted path was skipped, by name. */
  const skipReasons = new Map<string, string>()
  const onSkip: SkipListener = (reason, path) => void skipReasons.set(relative('.', path) || '.', reason)
  let totalBytes = 0

  function addAttachment(attachment: Attachment): void {
    attachments.set(attachment.name, attachment)
    totalBytes += 'path' in attachment ? 0 : attachment.bytes
    const limitMessage = describeExceededMemoryLimit(totalBytes, MAX_TOTAL_MB)
    if (limitMessage)
      throw createUsageError(
        `The attachments total over ${formatByteSize(totalBytes)}, ${limitMessage} Attach fewer files.`,
      )
  }
  async function attachExpandedFile(path: string, name: string): Promise<void> {
    if (isSecretFile(path)) return onSkip('secret', path)
    const attachment = await readFileAttachment(app, path, name).catch((error) =>
      app.output.log.warn(`Skipped: ${messageOf(error)}`),
    )
    if (!attachment) return
    addAttachment(isEmptyAttachment(attachment) ? ({ ...attachment, isAllowedEmpty: true } as Attachment) : attachment)
  }

  try {
    for (const name of rawPaths) {
      const path = userPath(name)
      const isFile = existsSync(path) && !statSync(path).isDirectory()
      const scheme = getUrlScheme(name)
      if (scheme && !isFile) addAttachment(await readUrlAttachment(app, name, scheme))
      else if (isFile && globbedPaths.includes(name)) await attachExpandedFile(path, name)
      else if (isFile) addAttachment(await readFileAttachment(app, path, name))
      else {
        const files = await app.runCancellable((signal) => expandPathPattern(name, onSkip, signal))
        for (const file of files) await attachExpandedFile(file, relative('.', file))
        const isEmpty = !files.some((file) => attachments.has(relative('.', file)))
        if (isEmpty && !globbedPaths.includes(name)) {
          throw createUsageError(
            `${name} contains no attachable files. Hidden, ignored and secret files must be specified explicitly.`,
          )
        }
      }
    }
  } finally {
    if (globbedPaths.length > 0)
      app.output.log.info(`-f parsed ${globbedPaths.length} arguments as files: ${formatNameList(globbedPaths)}`)
    for (const name of [...attachments.keys(), ...rawPaths.filter((path) => !globbedPaths.includes(path))])
      skipReasons.delete(relative('.', name))
    reportSkippedPaths(app, skipReasons)
  }
  if (rawPaths.length > 0 && attachments.size === 0)
    throw createUsageError(`None of these files can be attached: ${formatNameList(rawPaths)}`)
  return [...attachments.values()]
}

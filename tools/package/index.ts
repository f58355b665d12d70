// The /package command. A package is a directory with the same layout as the config directory.
import { existsSync, renameSync } from 'node:fs'
import { basename, join, relative } from 'node:path'
import type { Command, CommandContext } from 'pipechat'
import { messageOf } from 'pipechat/kit'
import { listVisiblePaths, type PackageItem, readPackageContents } from './contents.ts'
import { fetchPackageSource, type PackageSource, parsePackageSource } from './source.ts'
import { type PackageOrigin, readOrigin, replaceDirectory, withStagingDirectory, writeOrigin } from './store.ts'
import { validatePackage } from './validate.ts'

const USAGE = `Usage:
  /package add PATH | git:URL@REF [NAME]
  /package list
  /package update [NAME [SOURCE]]
  /package remove NAME
  /package check [NAME | PATH]`

export default {
  command: 'package',
  usage: 'add|list|update|remove|check',
  description: 'Manage packages of tools, skills, prompts, agents, widgets and MCP servers',
  run([action = 'list', ...args], context) {
    const [firstArgument, secondArgument] = args
    if (context.dryRun && ['add', 'update', 'remove'].includes(action)) {
      throw new Error(`/package ${action} cannot be combined with --dry-run.`)
    }
    if (action === 'add' && firstArgument && args.length <= 2)
      return addPackage(parsePackageSource(firstArgument), secondArgument, context)
    if (action === 'list' && !firstArgument) return listPackages(context)
    if (action === 'update' && args.length <= 2)
      return forEachPackage(firstArgument, context, (name) => updatePackage(name, secondArgument, context))
    if (action === 'remove' && firstArgument && !secondArgument) return removePackage(firstArgument, context)
    if (action === 'check' && !secondArgument)
      return forEachPackage(firstArgument, context, (name) => checkPackage(name, context))
    throw new Error(USAGE)
  },
} satisfies Command

const NO_PACKAGES_MESSAGE = 'No packages. Add one with /package add PATH | git:URL@REF'

const listInstalledNames = ({ paths }: CommandContext): string[] =>
  listVisiblePaths(paths.packages).map((directory) => basename(directory))

function getPackageDirectory(name: string, context: CommandContext): string {
  const names = listInstalledNames(context)
  if (!names.includes(name)) throw new Error(`Package "${name}" not found. Installed: ${names.join(', ') || 'none'}`)
  return join(context.paths.packages, name)
}

/** Runs `operation` for `selectedName`, or for every package if it is `undefined`. Continues after a failure. */
async function forEachPackage(
  selectedName: string | undefined,
  context: CommandContext,
  operation: (name: string) => Promise<string>,
): Promise<string> {
  const reports: string[] = []
  let hasFailed = false
  for (const name of selectedName ? [selectedName] : listInstalledNames(context)) {
    context.signal.throwIfAborted()
    try {
      reports.push(await operation(name))
    } catch (error) {
      hasFailed = true
      reports.push(messageOf(error))
    }
  }
  if (hasFailed) throw new Error(reports.join('\n'))
  return reports.join('\n') || NO_PACKAGES_MESSAGE
}

function addPackage(
  source: PackageSource,
  requestedName: string | undefined,
  context: CommandContext,
): Promise<string> {
  const name = requestedName ?? source.name
  if (!/^\w[\w.-]{0,63}$/.test(name)) {
    throw new Error(`Invalid package name "${name}". Pass a name of letters, digits, _ . and - after the source`)
  }
  if (existsSync(join(context.paths.packages, name))) {
    throw new Error(`Package "${name}" already exists. Use /package update, or pass another name after the source`)
  }
  return installPackage('Add', name, source, context)
}

async function updatePackage(name: string, rawSource: string | undefined, context: CommandContext): Promise<string> {
  const directory = getPackageDirectory(name, context)
  const previousOrigin = rawSource ? undefined : readOrigin(directory)
  return installPackage(
    'Update',
    name,
    parsePackageSource(rawSource ?? previousOrigin?.source ?? ''),
    context,
    previousOrigin?.commit,
  )
}

function installPackage(
  action: 'Add' | 'Update',
  name: string,
  source: PackageSource,
  context: CommandContext,
  installedCommit?: string,
): Promise<string> {
  const directory = join(context.paths.packages, name)
  return withStagingDirectory(context.paths.packages, async (stagingDirectory) => {
    const origin = await fetchPackageSource(source, stagingDirectory, context)
    if (installedCommit && origin.commit === installedCommit) return `${name} is up to date at ${installedCommit}`
    const preview = `${name} from ${describeOrigin(origin)}\n${await inspectPackage(name, stagingDirectory, directory, context)}`
    if (!context.yes && !(await confirmInstall(preview, `${action} ${name}?`, context)))
      throw new Error('Cancelled. No changes were made.')
    writeOrigin(stagingDirectory, origin)
    replaceDirectory(stagingDirectory, directory)
    const successMessage = `${action === 'Add' ? 'Added' : 'Updated'} ${name}. Run /reload in existing conversations.`
    return context.yes ? `${preview}\n${successMessage}` : successMessage
  })
}

async function confirmInstall(
  preview: string,
  message: string,
  { terminal, signal }: CommandContext,
): Promise<boolean> {
  if (!terminal)
    throw new Error(`${preview}\nNo changes were made: confirmation requires a terminal. Pass --yes to accept.`)
  const prompts = await import('@clack/prompts')
  return terminal.use(async ({ input, output, visible, prompt }) => {
    output.write(`${visible(preview)}\n`)
    const showPrompt = (promptSignal: AbortSignal) =>
      prompts.confirm({ message, initialValue: false, input, output, signal: promptSignal })
    return (await prompt(showPrompt, signal)) === true
  })
}

/** Returns the formatted list of the package's items. Throws if validation fails. */
async function inspectPackage(
  name: string,
  directory: string,
  replacedDirectory: string,
  context: CommandContext,
): Promise<string> {
  const { items, problems } = await validatePackage(directory, replacedDirectory, context)
  if (problems.length) throw new Error(`The package ${name} is invalid:\n${formatIndentedLines(problems)}`)
  const formatItem = ({ kind, name, file, executionNote }: PackageItem) =>
    `${kind.padEnd(6)} ${name} (${relative(directory, file)})${executionNote ? `: ${executionNote}` : ''}`
  return formatIndentedLines(items.map(formatItem))
}

async function checkPackage(target: string, context: CommandContext): Promise<string> {
  const { packages: packagesDirectory } = context.paths
  if (listInstalledNames(context).includes(target) || !(target.startsWith('git:') || existsSync(target))) {
    const directory = getPackageDirectory(target, context)
    return `${target} from ${describeOrigin(readOrigin(directory))} is valid\n${await inspectPackage(target, directory, directory, context)}`
  }
  const source = parsePackageSource(target)
  return withStagingDirectory(packagesDirectory, async (stagingDirectory) => {
    const origin = await fetchPackageSource(source, stagingDirectory, context)
    const contents = await inspectPackage(source.name, stagingDirectory, join(packagesDirectory, source.name), context)
    return `${source.name} from ${describeOrigin(origin)} is valid\n${contents}`
  })
}

async function listPackages(context: CommandContext): Promise<string> {
  const rows = listInstalledNames(context).map(async (name) => {
    const directory = getPackageDirectory(name, context)
    const items = (await readPackageContents(directory, context)).items.map(({ kind, name }) => ({ kind, name }))
    try {
      return { name, ...readOrigin(directory), items }
    } catch (error) {
      context.warn(messageOf(error))
      return { name, source: 'an unknown source', items }
    }
  })
  const packages = await Promise.all(rows)
  if (context.json) return JSON.stringify(packages)
  const lines = packages.map(
    (row) =>
      `${row.name} from ${describeOrigin(row)}\n${formatIndentedLines(row.items.map(({ kind, name }) => `${kind} ${name}`))}`,
  )
  return lines.join('\n') || NO_PACKAGES_MESSAGE
}

function removePackage(name: string, context: CommandContext): Promise<string> {
  const directory = getPackageDirectory(name, context)
  return withStagingDirectory(context.paths.packages, async (temporaryDirectory) => {
    renameSync(directory, join(temporaryDirectory, name))
    return `Removed ${name}. Run /reload in existing conversations.`
  })
}

const describeOrigin = ({ source, commit }: PackageOrigin): string => (commit ? `${source} (commit ${commit})` : source)

/** Replaces control and format characters, so that untrusted names cannot add output lines. */
const formatIndentedLines = (lines: string[]): string =>
  lines.map((line) => `  ${line.replace(/[\p{Cc}\p{Cf}]+/gu, ' ')}`).join('\n')

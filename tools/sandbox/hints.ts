// Tells the model what the sandbox withheld from a command. Each hint states a fact, and none asserts a cause.
import { existsSync } from 'node:fs'
import { basename, join, relative, resolve } from 'node:path'
import type { Access, Context } from 'pipechat'
import { attempt, isInside, readSmallFile, userPath } from 'pipechat/kit'
import type { CommandResult } from './backend.ts'
import { isInsideAny, iterateAncestors, resolveRealPath, tryLstat } from './paths.ts'
import type { Plan, Restriction } from './policy-planner.ts'
import { findOnPath } from './programs.ts'
import { INPUT_PATH } from './spill-mount.ts'
import { isSystemPath, sandboxHome } from './system.ts'

const MAX_INSPECTED_LINES = 200
const MAX_LINE_LENGTH = 1000
const MAX_INSPECTED_PATHS = 100
const MAX_LISTED_NAMES = 5

const ERROR_PATTERNS = {
  any: /\b(error|fail(ed|ure|ing)?|fatal|denied|cannot|no such file|not found|read-only)\b/i,
  network:
    /network is unreachable|(not|n't|unable to) resolve host|in name resolution|name or service not known|\bE(NOTFOUND|AI_AGAIN|NETUNREACH)\b|\bdns error|\(from versions: none\)/i,
  refused: /connection refused|\bECONNREFUSED\b|(failed to|cannot|couldn't|could not) connect to/i,
  deniedSocket: /\b(connect|listen|bind)\b.{0,80}(\bEPERM\b|operation not permitted)/i,
  unixSocket: /address family not supported|\bEAFNOSUPPORT\b/i,
  readOnly: /read-only file system|\bEROFS\b|readonly database/i,
  busy: /resource busy|\bEBUSY\b/i,
  crossDevice: /cross-device link|\bEXDEV\b/i,
  access: /permission denied|\bEACCES\b|operation not permitted|\bEPERM\b/i,
  notFound: /no such file|\bENOENT\b|cannot (access|find|open)|does not exist|not found|not a directory/i,
  noSpace: /no space left|\bENOSPC\b/i,
  privilege: /no new privileges|^sudo:|no such process|not been booted with systemd|operation not permitted/i,
}
const UNSTARTABLE_PROGRAM_PATTERN = /(?:^| )([^\s:]+): (?:command not found|not found|cannot execute|bad interpreter)/
const NETWORK_PROGRAM_PATTERN = /(^|[\s;&|(])(curl|wget|ping|ssh|nc|dig)\s/
const GIT_WRITE_PATTERN =
  /\bgit (?:-[cC] \S+ )*(add|am|bisect|checkout|cherry-pick|commit|fetch|gc|merge|mv|pull|rebase|reset|restore|revert|rm|stash|switch)(?![\w-])/
const PATH_PATTERN = /(?<![\w./:-])(?:~|\$HOME|\$\{HOME\}|\.\.)?\/[^\s'"`‘’:;,|&()<>]+/g
const WORD_SEPARATOR_PATTERN = /[\s'"`‘’:;,=|&()<>]+/
const DEPENDENCY_PATH_PATTERN = /\/(node_modules|site-packages)\//
const SHELL_VARIABLES = new Set(['PWD', 'OLDPWD', 'SHLVL', 'TMPDIR', 'HOSTNAME'])

const RESTRICTION_REASONS: Record<Restriction, string> = {
  secret: 'untracked, and named like a secret',
  readRule: 'restricted by a read rule',
  history: 'it contains a file that a read rule restricts',
  code: 'programs outside the sandbox execute its contents',
  writeRule: 'restricted by an edit or write rule',
  hardLink: 'hard-linked to files outside the project',
}

const WRITE_REMEDY = { text: 'To change the project, set write: true.', access: { runsProgram: true } }
const NETWORK_REMEDY = {
  text: 'Set network: true to request access.',
  access: { runsProgram: true, capability: 'network' },
}

export interface CommandReport {
  command: string
  result: CommandResult
  plan: Plan
  /** The size of the private `/tmp`. `undefined` if the backend shares the host's. */
  tempMegabytes?: number
  context: Context
}

interface Evidence extends CommandReport {
  hasFailed: boolean
  /** The last lines of the output. */
  lines: string[]
  /** Returns the lines that report the given kinds of error. */
  findErrors(...kinds: (keyof typeof ERROR_PATTERNS)[]): string[]
}

interface Hint {
  fact: string
  /** How to request the access from the `sandbox` tool itself. It is omitted if `access` would be denied. */
  remedy?: { text: string; access: Access }
}

function formatList(names: string[]): string {
  const overflowCount = names.length - MAX_LISTED_NAMES
  return names.slice(0, MAX_LISTED_NAMES).join(', ') + (overflowCount > 0 ? ` and ${overflowCount} more` : '')
}

function formatRestrictedPaths(paths: string[], { plan, context }: Evidence): string {
  const pathsByRestriction = Map.groupBy(paths, (path) => plan.restrictions.get(path))
  const formatGroup = ([restriction, group]: [Restriction | undefined, string[]]): string => {
    const names = group.map((path) => (restriction ? relative(context.workspace, path) || '.' : path))
    return formatList(names) + (restriction ? ` (${RESTRICTION_REASONS[restriction]})` : '')
  }
  return [...pathsByRestriction].map(formatGroup).join('; ')
}

/** Returns the `paths` whose base name occurs in `texts` as a whole path component. */
function selectMentionedPaths(paths: string[], texts: string[]): string[] {
  const text = texts.join('\n')
  const words = new Set(text.replaceAll('/', ' ').split(WORD_SEPARATOR_PATTERN))
  return [...new Set(paths)].filter((path) => {
    const name = basename(path)
    return (words.has(name) || (name.includes(' ') && text.includes(name))) && tryLstat(path)
  })
}

function describeHiddenPaths(evidence: Evidence, isExplained: boolean): Hint | undefined {
  const { command, plan, hasFailed, lines, findErrors, context } = evidence
  const { restrictions, restrictedTrackedPath, policy } = plan
  const projectPaths = policy.hiddenPaths.filter((path) => restrictions.has(path))
  const commandPaths = new Set(command.split(WORD_SEPARATOR_PATTERN).map((word) => resolve(context.workspace, word)))
  let paths = [
    ...selectMentionedPaths(policy.hiddenPaths, findErrors('access')),
    ...selectMentionedPaths(projectPaths, hasFailed ? lines : []),
    ...projectPaths.filter((path) => commandPaths.has(path)),
  ]
  if (restrictedTrackedPath && (/\bgit\b/.test(command) || lines.some((line) => line.includes('not a git repo'))))
    paths.push(restrictedTrackedPath, ...projectPaths.filter((path) => restrictions.get(path) === 'history'))
  // A program may treat an unreadable file as absent, and fail without naming it.
  if (paths.length === 0 && hasFailed && !isExplained)
    paths = projectPaths.filter((path) => !DEPENDENCY_PATH_PATTERN.test(path))
  if (paths.length === 0) return undefined
  return { fact: `The sandbox hides ${formatRestrictedPaths([...new Set(paths)], evidence)}.` }
}

/** Returns the absolute and parent-relative paths in `texts`, resolved. */
function extractPaths(texts: string[], { context }: Evidence): string[] {
  const rawPaths = new Set(texts.flatMap((text) => text.match(PATH_PATTERN) ?? []))
  return [...rawPaths]
    .slice(0, MAX_INSPECTED_PATHS)
    .flatMap((path) => attempt(() => userPath(path.replace(/^\$\{?HOME\}?/, '~'), context.workspace)) ?? [])
}

function describeReadOnlyPaths(evidence: Evidence): Hint | undefined {
  const { command, plan, hasFailed, findErrors, tempMegabytes } = evidence
  const { projectRoot, isWritable, readOnlyPaths } = plan.policy
  // Without mounts, a denied write is reported as a permission error.
  const errorLines = tempMegabytes ? findErrors('readOnly', 'busy') : findErrors('readOnly', 'access')
  const isGitWrite = hasFailed && GIT_WRITE_PATTERN.test(command)
  if (readOnlyPaths.length > 0 && (isGitWrite || errorLines.some((line) => line.includes('.git/'))))
    return { fact: '.git is read-only in the sandbox, so git cannot change the index, commits or branches.' }
  if (errorLines.length === 0) return undefined
  const outsidePaths = extractPaths(errorLines, evidence).filter(
    (path) => isInside(sandboxHome, path) && !(projectRoot && isInside(projectRoot, path)),
  )
  const outsideFact = 'Outside the project, the sandbox can write only to temporary and cache directories.'
  if (!projectRoot || outsidePaths.length > 0) return { fact: outsideFact }
  if (!isWritable) return { fact: 'This call was read-only.', remedy: WRITE_REMEDY }
  const paths = selectMentionedPaths(readOnlyPaths, errorLines)
  if (paths.length > 0) return { fact: `Read-only in the sandbox: ${formatRestrictedPaths(paths, evidence)}.` }
  if (findErrors('busy').length > 0)
    return { fact: 'The sandbox cannot move or delete hidden and read-only paths, or their directories.' }
  const linkedPaths = readOnlyPaths.filter((path) => plan.restrictions.get(path) === 'hardLink')
  const linkFact = linkedPaths.length > 0 ? ` Also read-only: ${formatRestrictedPaths(linkedPaths, evidence)}.` : ''
  return { fact: outsideFact + linkFact }
}

function describeNetwork({ command, result, plan, hasFailed, findErrors, tempMegabytes }: Evidence): Hint | undefined {
  if (plan.policy.hasNetwork) {
    const fact = 'With network: true, the sandbox has no Unix sockets.'
    return findErrors('unixSocket').length > 0 ? { fact } : undefined
  }

  const isBlocked =
    findErrors('network', 'deniedSocket').length > 0 ||
    (hasFailed && (result.wasNetworkBlocked || NETWORK_PROGRAM_PATTERN.test(command)))
  if (!isBlocked && findErrors('refused').length === 0) return undefined
  const localhostFact = tempMegabytes ? ", and its localhost is not the host's" : ''
  return { fact: `This call had no network${localhostFact}.`, remedy: NETWORK_REMEDY }
}

/** Returns the host paths of the programs that could not be started, and of their interpreters. */
function findUnstartablePrograms({ lines, context }: Evidence): string[] {
  const names = new Set(lines.flatMap((line) => UNSTARTABLE_PROGRAM_PATTERN.exec(line)?.[1] ?? []))
  return [...names].slice(0, MAX_LISTED_NAMES).flatMap((name) => {
    const path = name.includes('/') ? resolve(context.workspace, name) : findOnPath(name)
    if (!path) return []
    const script = attempt(() => readSmallFile(path, 1).text)
    return [path, /^#! ?(\/\S+)/.exec(script ?? '')?.[1] ?? []].flat()
  })
}

/** Paths such as /dev/stderr resolve differently in each process, so the host's target says nothing about them. */
const isHostPath = (path: string): boolean => !isInsideAny(['/dev', '/proc'], path) && existsSync(path)

/** Names only paths that exist on the host, because other paths are missing outside the sandbox too. */
function describeUnmountedPaths(evidence: Evidence): Hint | undefined {
  const { command, plan, hasFailed, lines, findErrors, context, tempMegabytes } = evidence
  if (!hasFailed) return undefined
  const { projectRoot, visiblePaths, replacedPaths, cacheDirectories } = plan.policy
  const errorLines = tempMegabytes ? findErrors('notFound') : findErrors('notFound', 'access')
  if (tempMegabytes && !projectRoot && errorLines.length > 0)
    return { fact: `The sandbox does not mount ${context.projectRoot}, only ${INPUT_PATH}.` }
  const mentionedPaths = [...extractPaths([...errorLines, command], evidence), ...findUnstartablePrograms(evidence)]
  if (tempMegabytes && mentionedPaths.includes(INPUT_PATH) && !context.pipedInput())
    return { fact: `${INPUT_PATH} does not exist, because no text was piped in.` }
  if (projectRoot && lines.some((line) => line.includes('not a git repository')))
    mentionedPaths.push(...iterateAncestors(projectRoot, '/').map((directory) => join(directory, '.git')))

  const exposedPaths = [projectRoot ?? [], visiblePaths, '/proc', '/dev', context.spills()].flat().map(resolveRealPath)
  exposedPaths.push(...replacedPaths.map(({ path }) => path))
  const mountPoints = [...exposedPaths, ...cacheDirectories.map(({ path }) => path), '/tmp', '/var/tmp']
  const isExposed = (path: string): boolean =>
    isSystemPath(path) ||
    isInsideAny(exposedPaths, path) ||
    mountPoints.some((mountPoint) => isInside(path, mountPoint))
  // A relative path may be a symlink that leaves the project.
  const linkPaths = errorLines
    .flatMap((line) => line.match(/[\w.@-][\w./@-]*/g) ?? [])
    .slice(0, MAX_INSPECTED_PATHS)
    .map((word) => join(context.workspace, word))
  const paths = [...new Set([...mentionedPaths, ...linkPaths].filter(isHostPath).map(resolveRealPath))].filter(
    (path) => !isExposed(path),
  )
  if (paths.length === 0) return undefined
  return {
    fact: `The sandbox does not mount ${formatList(paths)}: only the project, system directories and toolchains.`,
  }
}

function describeVariables({ command, plan, hasFailed, lines }: Evidence): Hint | undefined {
  const names = new Set([
    ...(command.match(/(?<=\$\{?)\w+/g) ?? []),
    ...(hasFailed ? ([command, ...lines].join('\n').match(/\b[A-Z][A-Z\d_]{2,}\b/g) ?? []) : []),
  ])
  const withheldNames = [...names].filter(
    (name) => Object.hasOwn(process.env, name) && !(name in plan.policy.env) && !SHELL_VARIABLES.has(name),
  )
  if (withheldNames.length === 0) return undefined
  return { fact: `The sandbox does not inherit ${formatList(withheldNames.map((name) => `$${name}`))}.` }
}

function describeLimits({ findErrors, tempMegabytes }: Evidence): Hint | undefined {
  if (!tempMegabytes) return undefined
  if (findErrors('noSpace').length > 0)
    return { fact: `The sandbox has ${tempMegabytes} MB for /tmp and caches together.` }
  if (findErrors('crossDevice').length > 0)
    return { fact: 'In the sandbox, /tmp and directories with protected files are separate mounts.' }
  if (findErrors('privilege').length > 0)
    return { fact: "The sandbox has no privileges, and cannot access the host's processes." }
  return undefined
}

function collectHints(evidence: Evidence): Hint[] {
  const errorHints = [describeReadOnlyPaths, describeNetwork, describeUnmountedPaths, describeLimits].flatMap(
    (describe) => describe(evidence) ?? [],
  )
  const otherHints = [describeVariables(evidence), describeHiddenPaths(evidence, errorHints.length > 0)]
  return [...errorHints, ...otherHints.filter((hint) => hint !== undefined)]
}

/** Without a terminal, a `bash` call that needs approval would end the run. */
function canRunBash(command: string, context: Context): boolean {
  if (!context.tools().some(({ name }) => name === 'bash')) return false
  const verdict = context.verdict('bash', { targets: [command] })
  return verdict === 'allow' || (verdict === 'ask' && context.terminal !== undefined)
}

/** Returns at most one note, which combines all facts. */
export function describeWithheldAccess(report: CommandReport): string[] {
  const { command, result, context } = report
  // A pipeline or command list reports only the exit status of its last command.
  const mayHaveFailed = result.failed || /[|;\n]/.test(command)
  const lines = (mayHaveFailed ? result.text.split('\n') : [])
    .slice(-MAX_INSPECTED_LINES)
    .map((line) => line.slice(0, MAX_LINE_LENGTH))
  const findErrors: Evidence['findErrors'] = (...kinds) =>
    lines.filter((line) => kinds.some((kind) => ERROR_PATTERNS[kind].test(line)))
  const evidence = { ...report, lines, findErrors, hasFailed: result.failed || findErrors('any').length > 0 }
  const hints = collectHints(evidence)
  if (hints.length === 0) return []
  const getRemedyTexts = ({ remedy }: Hint): string[] =>
    remedy && context.verdict('sandbox', { ...remedy.access, targets: [command] }) !== 'deny' ? [remedy.text] : []
  const sentences = hints.flatMap((hint) => [hint.fact, ...getRemedyTexts(hint)])
  if (hints.every(({ remedy }) => !remedy) && canRunBash(command, context)) sentences.push('If that matters, use bash.')
  return [sentences.join(' ')]
}

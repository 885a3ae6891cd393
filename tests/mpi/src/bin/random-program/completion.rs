//! Every wait and test call, repeated until some requests have ended.
//!
//! Which request a call reports first depends on timing. How each one ends does not.

use std::ffi::c_int;

use tagwire_mpi_tests::plan::Completion::{self, *};

use crate::{
    calls::{Pending, null_request},
    ffi,
    library::{
        ERR_IN_STATUS, ERR_PENDING, End, SUCCESS, UNSET, class_of, has_threads, note, on_ob1, poll,
    },
};

/// Requests that a call is given as well, and must leave as they are.
#[derive(Default)]
pub struct Bystanders<'a> {
    pub inactive: Vec<&'a Pending>,
    pub unmatched: Vec<&'a Pending>,
}

pub fn wait(pending: &mut Pending) -> End {
    complete(std::slice::from_mut(pending), &Bystanders::default(), Wait, true)[0]
}

/// Without `statuses`, at most one of the requests may be planned to fail in a call for several.
pub fn complete(
    requests: &mut [Pending],
    bystanders: &Bystanders,
    completion: Completion,
    statuses: bool,
) -> Vec<End> {
    let completion = if on_ob1() { sound_on_ob1(completion, requests) } else { completion };
    if on_ob1() && requests.iter().any(|request| request.fails) {
        // ob1 leaves a pending send's `MPI_ERROR` unset, so it may be freed with the failed request.
        requests.iter().filter(|request| !request.fails).for_each(|it| _ = poll(|| it.inspect()));
    }
    let mut ends: Vec<_> = requests.iter_mut().map(|request| request.ended.take()).collect();
    let mut unmatched = &bystanders.unmatched[..];
    while ends.iter().any(Option::is_none) {
        let others = bystanders.inactive.iter().chain(unmatched).map(|other| other.handle);
        let others: Vec<_> = others.chain([null_request()]).collect();
        let open: Vec<_> = (0..ends.len()).filter(|&index| ends[index].is_none()).collect();
        let mut handles = others.clone();
        handles.extend(open.iter().map(|&index| requests[index].handle));
        let failing = open.iter().position(|&index| requests[index].fails);

        let first = others.len();
        for (place, end) in
            call(completion, &mut handles, first, failing.map(|it| first + it), statuses)
        {
            if let Some(place) = place.checked_sub(first) {
                ends[open[place]] = Some(end);
            } else {
                let is_unmatched = (bystanders.inactive.len()..first - 1).contains(&place);
                let is_right = matches!(completion, Waitall | Testall) && !is_unmatched;
                assert!(is_right, "{completion:?} reported a request that had not ended: {end:?}");
            }
        }
        assert!(handles[..first] == others, "{completion:?} freed a request that had not ended");
        for (&index, &handle) in open.iter().zip(&handles[first..]) {
            requests[index].handle = handle;
        }
        if completion == Waitall {
            // It has returned for a failure, and would not again.
            unmatched = &[];
        }
    }
    let finish = |(end, request): (Option<End>, &Pending)| {
        let end = end.expect("the loop has ended");
        let survives = request.handle != null_request();
        End { status: end.status.filter(|_| statuses), survives, ..end }
    };
    ends.into_iter().zip(&*requests).map(finish).collect()
}

/// On ob1, three calls hide a persistent request's failure, and with threads `MPI_Waitall` hangs
/// on any failure. Their nearest kin give what they should.
fn sound_on_ob1(completion: Completion, requests: &[Pending]) -> Completion {
    let fails = requests.iter().any(|request| request.fails);
    let hides = requests.iter().any(|request| request.fails && request.is_persistent);
    match completion {
        Testany if hides => Waitany,
        Testall | Waitall if hides => Waitsome,
        Waitall if fails && has_threads() => Waitsome,
        _ => completion,
    }
}

/// Makes the call once, and gives the place and the end of each request that it reports. A call
/// for one request gets the one at `first`.
fn call(
    completion: Completion,
    handles: &mut [ffi::MPI_Request],
    first: usize,
    failing: Option<usize>,
    with_statuses: bool,
) -> Vec<(usize, End)> {
    let (mut statuses, mut places) = (vec![UNSET; handles.len()], vec![0; handles.len()]);
    let (count, all) = (handles.len() as c_int, handles.as_mut_ptr());
    let (mut done, mut place, mut ended) = (1, first as c_int, count);
    // SAFETY: each handle is live or null, and there is room for a status and a place for each.
    let code = unsafe {
        let out = if with_statuses { statuses.as_mut_ptr() } else { ffi::MPI_STATUS_IGNORE };
        match completion {
            Wait => ffi::MPI_Wait(all.add(first), out),
            Test => ffi::MPI_Test(all.add(first), &mut done, out),
            Waitany => ffi::MPI_Waitany(count, all, &mut place, out),
            Testany => ffi::MPI_Testany(count, all, &mut place, &mut done, out),
            Waitsome => ffi::MPI_Waitsome(count, all, &mut ended, places.as_mut_ptr(), out),
            Testsome => ffi::MPI_Testsome(count, all, &mut ended, places.as_mut_ptr(), out),
            Waitall => ffi::MPI_Waitall(count, all, out),
            Testall => ffi::MPI_Testall(count, all, &mut done, out),
        }
    };
    if done == 0 || ended == 0 {
        assert_eq!(code, SUCCESS, "{completion:?} failed, and ended nothing");
        return Vec::new();
    }
    assert!(place >= 0 && ended > 0, "{completion:?} found no active request");
    let places: Vec<_> = match completion {
        Wait | Test | Waitany | Testany => {
            return vec![(place as usize, End::single(code, with_statuses.then_some(statuses[0])))];
        }
        Waitsome | Testsome => places[..ended as usize].iter().map(|&it| it as usize).collect(),
        Waitall | Testall => (0..handles.len()).collect(),
    };
    let class = class_of(code);
    assert!(class == SUCCESS || class == ERR_IN_STATUS, "{completion:?} gave error class {class}");
    let end = |(place, status): (usize, ffi::MPI_Status)| {
        let error = match (class, with_statuses) {
            (SUCCESS, _) => SUCCESS,
            (_, true) => class_of(status.MPI_ERROR),
            (_, false) if Some(place) == failing => class,
            // It may have ended. The next call will tell.
            (_, false) if completion == Waitall => ERR_PENDING,
            (_, false) => SUCCESS,
        };
        if error == ERR_PENDING && with_statuses {
            note("MPI_ERR_PENDING");
        }
        let status = with_statuses.then(|| status.into());
        (error != ERR_PENDING).then_some((place, End { status, error, survives: false }))
    };
    let ends: Vec<_> = places.into_iter().zip(statuses).filter_map(end).collect();
    let blames_one = ends.iter().any(|(_, end)| end.error != SUCCESS);
    assert!(blames_one == (class != SUCCESS), "{completion:?} failed, but no request did");
    ends
}
